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
privacy:
  secure_aggregation: true
  epsilon: null
  delta: 1.0e-06
  batch_size: 4096
data: []
synthetic: false
sites: null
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
  dropout: 0.15
  strategy: fedavg
  rounds: 3
  local_epochs: 1
  batch_size: 32
  patience: 30
  keep: best
  learning_rate: 0.01
  momentum: 0.9
  server_momentum: 0.8
  weight_decay: 0.0001
  clip_norm: 1.0
  proximal_mu: 0.01
  class_weights: global
  warm_start_epochs: 0
trees:
  mode: none
  reference: null
  rounds: 15
  learning_rate: 0.05
  leaves: 63
  feature_fraction: 1.0
linear:
  enabled: false
fusion:
  population: 60
  generations: 80
  tournament: 3
  mutation_rate: 0.2
  mutation_sigma: 0.1
  elites: 2
  guard: true
federation:
  timeout: 600.0
  quorum: null
  wait: 60.0
format_version: 1
