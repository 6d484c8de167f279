from PIL import Image

from tests.labelling import samples

NAMES = {"b": "blue", "g": "green", "r": "red"}


def write_photos(folder, each=10):
    """Images of three colours. Each file's name starts with its colour's first letter."""
    folder.mkdir()
    pictures, names = samples.pictures(dict.fromkeys(samples.COLOURS, each), seed=2)
    for number, (pixels, name) in enumerate(zip(pictures, names, strict=True)):
        Image.fromarray(pixels).save(folder / f"{name[0]}{number % each}.png")
    return folder
