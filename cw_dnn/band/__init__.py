"""The search of one band, in the order in which it happens.

- `statistic`: what every statistic offers. `Scan.search` takes a band from its SFTs to its outcome.
- `engine_scan`: that for the statistics of the engine, with the stages that `engine` has made ready.
- `data`, `lines_over_days` and `lines_over_months`: whitening, and the removal of glitches and lines.
- `subtraction`: taking out loud sources.
- `verdict`: from the finalists to the band's candidates and status, on the `evidence` along each one's track.
- `limits`: the band's upper limit, from the `injector`.
"""
