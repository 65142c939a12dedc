"""One file for each statistic, which names it as `STATISTIC`, and the training of any networks as `TASKS`.

`cw_dnn.band.statistic` says what a statistic must offer.
"""
