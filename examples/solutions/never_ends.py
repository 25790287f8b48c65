def median(numbers: list[int]) -> float:
    while True:
        numbers.reverse()
