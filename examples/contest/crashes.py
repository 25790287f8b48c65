sums = [0, 1, 3, 6, 10]
print(sums[int(input())])
