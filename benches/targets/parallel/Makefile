# A project of 32 parts, each of which is part.c with its own number.
PARTS := $(shell seq 32)

program: main.c $(PARTS:%=part%.o)
	$(CC) -O2 $^ -o $@

part%.o: part.c
	$(CC) -O2 -Wall -DNUMBER=$* -c $< -o $@
