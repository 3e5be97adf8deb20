"""The code that runs inside the sandbox.

Every test forks it, so it is small and imports nothing else of this package.
"""
