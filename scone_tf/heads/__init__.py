"""Classifiers that are built from a support set's features."""

from scone_tf.system import runtime

runtime.start_tensorflow()

from scone_tf.heads.anil import AnilHead
from scone_tf.heads.bd_cspn import BdCspnHead
from scone_tf.heads.cascade import CascadeHead
from scone_tf.heads.centroid import CosineHead, EuclideanHead
from scone_tf.heads.clap import ClapHead
from scone_tf.heads.cosine_prototypes import CosinePrototypeHead
from scone_tf.heads.est import EstHead
from scone_tf.heads.feat import FeatHead
from scone_tf.heads.finetune import FinetuneHead
from scone_tf.heads.generated import GeneratedHead
from scone_tf.heads.laplacian_shot import LaplacianShotHead
from scone_tf.heads.logistic import LogisticHead
from scone_tf.heads.mahalanobis import MahalanobisHead
from scone_tf.heads.matching import MatchingNetworksHead
from scone_tf.heads.named_ridge import NamedRidgeHead
from scone_tf.heads.projection import ProjectedHead
from scone_tf.heads.pt_map import PtMapHead
from scone_tf.heads.relation import RelationHead
from scone_tf.heads.simple_shot import SimpleShotHead
from scone_tf.heads.tim import AlphaTimHead, TimHead
from scone_tf.heads.tip_adapter import TipAdapterHead
from scone_tf.heads.view_ridge import ViewRidgeHead
from scone_tf.heads.whitened import WhitenedHead
from scone_tf.heads.zero_shot import ZeroShotHead

__all__ = [
    "AlphaTimHead",
    "AnilHead",
    "BdCspnHead",
    "CascadeHead",
    "ClapHead",
    "CosineHead",
    "CosinePrototypeHead",
    "EstHead",
    "EuclideanHead",
    "FeatHead",
    "FinetuneHead",
    "GeneratedHead",
    "LaplacianShotHead",
    "LogisticHead",
    "MahalanobisHead",
    "MatchingNetworksHead",
    "NamedRidgeHead",
    "ProjectedHead",
    "PtMapHead",
    "RelationHead",
    "SimpleShotHead",
    "TimHead",
    "TipAdapterHead",
    "ViewRidgeHead",
    "WhitenedHead",
    "ZeroShotHead",
]
