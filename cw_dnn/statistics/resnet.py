"""resnet: the network of Dreissigacker et al. (2019), which is whole in that paper's folder."""

from cw_dnn.papers.dreissigacker2019.statistic import ResNetSearch
from cw_dnn.papers.dreissigacker2019.training import ResNetTask

STATISTIC, TASKS = ResNetSearch, [ResNetTask]
