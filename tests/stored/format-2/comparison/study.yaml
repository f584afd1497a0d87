sheet: null
columns: []
missing: []
name: study
target: stage
id: null
ignore: []
features: []
categorical: []
classes: []
site_column: null
seed: 0
split:
  test: 0.2
  validation: 0.2
  column: null
  held_out: []
visits:
  time: null
  unit: null
  date_order: null
  duplicates: stop
  limit: 50
conversion:
  years: null
  landmark: 0.0
  from_stage: []
  to_stage: []
  stage_column: null
  event_time: null
  slack: 0.0
privacy:
  secure_aggregation: true
  cell_noise: 0.5
  epsilon: null
  delta: 1.0e-06
  batch_size: 4096
data:
- ../synthetic-cohort.csv
synthetic: false
sites: 3
partition:
  method: dirichlet
  alpha: 0.5
preprocessing:
  max_levels: 64
  drop_first_level: false
  impute_for_trees: false
network:
  model: dnn5
  norm: layer
  dropout: null
  strategy: fedavg
  optimiser: null
  rounds: null
  local_epochs: null
  batch_size: null
  patience: null
  keep: best
  score: macro_f1
  learning_rate: null
  momentum: 0.9
  server_momentum: null
  weight_decay: 0.0001
  clip_norm: 1.0
  proximal_mu: 0.01
  class_weights: global
  warm_start_epochs: null
  kelm_gamma: null
  kelm_lambda: null
  kelm_features: 1024
trees:
  mode: null
  reference: null
  rounds: 5
  learning_rate: null
  feature_fraction: null
  leaves: 63
  depth: 5
  patience: 25
  class_weights: none
linear:
  enabled: null
  penalty: null
fusion:
  population: 60
  generations: 80
  tournament: 3
  mutation_rate: 0.2
  mutation_sigma: 0.1
  elites: 2
  guard: true
  calibrate: true
  objective: macro_f1
  costs: {}
  recall: {}
  refit: true
sites_alone: true
importance_rows: null
report:
  enabled: true
  subgroups: null
  bands: {}
  min_group: 5
compare:
  models:
  - logistic-regression
  - knn
  - flame-trees
  seeds: 1
  alphas:
  - 0.1
  - 0.5
  - 1.0
  - 10.0
  pool_networks: false
  pooled_network: {}
  jobs: 1
federation:
  timeout: 600.0
  quorum: null
  wait: 60.0
format_version: 1
