import os


def rows(found, root, sort=True):
    """Each item's path within `root`, its label and its split."""
    listed = [(os.path.relpath(item.path, root), item.label, item.split) for item in found]
    return sorted(listed, key=lambda row: row[0]) if sort else listed
