"""tieredImageNet (Ren et al., 2018), from ILSVRC 2012's training images at their own size.

Each split is a list of WordNet categories, and a class that lies under two is left out. That gives
the lists in `tiered_imagenet_split/` of github.com/renmengye/few-shot-ssl-public.
"""

from ..plan import Options, Plan, assign
from ..wordnet import WordNet
from . import imagenet

_TRAIN = """
n01524359 n01674216 n01726692 n01844917 n02087551 n02092468 n02120997 n02370806 n02469914 n02913152
n03125870 n03278248 n03297735 n03414162 n03419014 n03574816 n03800933 n04014297 n04081844 n04451818
"""
_VALID = "n02098550 n03257877 n03405265 n03699975 n03738472 n03791235"
_TEST = "n00020090 n01473806 n02103406 n02159955 n03839993 n04531098 n09287968 n15046900"


def plan(options: Options) -> Plan:
    is_a, words = imagenet.wordnet_files(options)
    images = imagenet.classes(options, lambda _, names: names)
    wordnet = WordNet(is_a, words, images)
    by_split = [
        [name for category in categories.split() for name in wordnet.below(category)]
        for categories in (_TRAIN, _VALID, _TEST)
    ]
    every = [name for names in by_split for name in names]
    splits = [sorted(name for name in names if every.count(name) == 1) for names in by_split]
    return Plan(assign(images, splits))
