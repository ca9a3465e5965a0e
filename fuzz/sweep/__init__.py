"""Each operator alone, with every single change to its operands and attributes. It finds what chance seldom does."""
