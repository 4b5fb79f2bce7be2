from callwarden_sandbox import tool


@tool(risk="read", limits={"cpu_seconds": 1})
def count_primes(below: int) -> int:
    """Count the prime numbers below a number, slowly.

    Args:
        below: The bound, which is not itself counted.
    """
    return sum(all(n % d for d in range(2, int(n**0.5) + 1)) for n in range(2, below))
