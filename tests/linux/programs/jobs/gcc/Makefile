CC = gcc
CFLAGS = -O2 -Wall -Wextra -MMD
LDLIBS = -lm
OBJECTS = words.o table.o reader.o

words: $(OBJECTS)

-include $(OBJECTS:.o=.d)
