def wake() -> None:
    pass
