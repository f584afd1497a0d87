# Foetal state from cardiotocograms (Ayres-de-Campos et al.; the UCI repository's CTG.xls):
#   flame simulate configs/ctg.yaml --data CTG.xls
name: ctg
sheet: Raw Data
target: NSP
classes: {normal: 1, suspect: 2, pathologic: 3}
# CLASS, and A to SUSP, are the same readers' verdicts on the same trace.
features: [LB, AC, FM, UC, ASTV, MSTV, ALTV, MLTV, DL, DS, DP, Width, Min, Max, Nmax, Nzeros,
           Mode, Mean, Median, Variance, Tendency]
