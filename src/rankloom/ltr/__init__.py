"""Learning to rank, with scikit-learn's conventions. `docs/ltr/ltr.md` is the manual."""

from rankloom.ltr._boosting import MART, LambdaMART
from rankloom.ltr._load import load
from rankloom.ltr._neural import LambdaRank, RankNet
from rankloom.ltr.formats._data import RankingData
from rankloom.ltr.formats._export import export
from rankloom.ltr.formats._letor import read_letor

__all__ = ["MART", "LambdaMART", "LambdaRank", "RankNet", "RankingData", "export", "load", "read_letor"]
