from ._ops import ops


def answer():
    return ops.count(), ops.get_function("own_name")()
