sheet: null
columns: []
missing: []
name: forecast
target: stage
id: id
ignore: []
features: []
categorical: []
classes:
- stable
- converted
site_column: null
seed: 0
split:
  test: 0.2
  validation: 0.2
  column: null
  held_out: []
visits:
  time: year
  unit: years
  date_order: null
  duplicates: stop
  limit: 50
conversion:
  years: 3.0
  landmark: 2.0
  from_stage:
  - MCI
  to_stage:
  - AD
  stage_column: null
  event_time: null
  slack: 0.0
privacy:
  secure_aggregation: true
  cell_noise: 0.5
  epsilon: null
  delta: 1.0e-06
  batch_size: 4096
data: []
synthetic: true
sites: null
partition:
  method: dirichlet
  alpha: 0.5
preprocessing:
  max_levels: 64
  drop_first_level: false
  impute_for_trees: false
network:
  model: none
  norm: layer
  dropout: null
  strategy: fedavg
  optimiser: null
  rounds: 3
  local_epochs: 1
  batch_size: null
  patience: null
  keep: best
  score: macro_f1
  learning_rate: null
  momentum: 0.9
  server_momentum: 0.8
  weight_decay: 0.0001
  clip_norm: 1.0
  proximal_mu: 0.01
  class_weights: global
  warm_start_epochs: 0
  kelm_gamma: null
  kelm_lambda: null
  kelm_features: 1024
trees:
  mode: federated
  reference: null
  rounds: 4
  learning_rate: 0.08
  feature_fraction: 0.7
  leaves: 63
  depth: 5
  patience: 25
  class_weights: none
linear:
  enabled: true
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
sites_alone: false
importance_rows: 0
report:
  enabled: false
  subgroups: null
  bands: {}
  min_group: 5
compare:
  models: []
  seeds: null
  alphas:
  - 0.1
  - 0.5
  - 1.0
  - 10.0
  pool_networks: false
  pooled_network: {}
  jobs: null
federation:
  timeout: 600.0
  quorum: null
  wait: 60.0
format_version: 1
