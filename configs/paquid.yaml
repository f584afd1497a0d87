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
