# Who is diagnosed with dementia in the ten years that follow three years of observation?
# For the PAQUID cohort's paquid.csv (Letenneur et al., from R's lcmm): 2,250 visits of 500 people.
#   flame simulate configs/paquid.yaml --data paquid.csv
name: paquid
id: ID
visits: {time: age, unit: years}
target: dem # ever diagnosed
conversion:
  landmark: 3 # the second visit is about two years after the first
  years: 10
  to_stage: [1]
  event_time: agedem # age at diagnosis, or else at last contact
features: [MMSE, BVRT, IST, HIER, CESD, age, CEP, male]
# About 350 patients and 100 conversions are too few for trees or a network to add anything, or to
# spare rows for choosing among them. So this is the linear member alone, at its usual penalty.
network: {model: none}
trees: {mode: none}
split: {validation: 0}
# Of two visits, a change and a slope say almost the same, so the hazard ratios leave both out.
report: {adjust_for: [MMSE, BVRT, IST, HIER, CESD, age, CEP, male]}
