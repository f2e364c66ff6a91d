"""`rankloom ranklib`: RankLib's command line on our rankers. `docs/ltr/ranklib.md` lists the differences."""
