def median(numbers: list[int]) -> float:
    return sorted(numbers)[len(numbers) // 2]
