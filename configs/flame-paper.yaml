# The FLAME paper's protocol, for those who hold its table:
#   flame simulate configs/flame-paper.yaml --data Alzheimer_DataSet.csv
# Add --set network.strategy=fedprox, fednova or scaffold for its other three runs.
# docs/reference/methods.md lists where FLAME departs from the paper, and why.
name: flame-paper
target: Diagnosis
id: RID
classes: [CN, SMC, EMCI, LMCI, AD]
split:
  column: Test_data
  validation: 0.2
sites: 5
partition:
  method: dirichlet
  alpha: 0.5
preprocessing:
  drop_first_level: true
  impute_for_trees: true
network:
  model: dnn5
  norm: batch
  dropout: 0.3 # the paper gives no rate
  strategy: fedavg
  rounds: 80
  local_epochs: 5
  batch_size: 32 # nor a batch size
  patience: 0
  keep: last
  learning_rate: 0.01
  momentum: 0.9
  server_momentum: 0
  weight_decay: 1.0e-4
  clip_norm: 1.0
  proximal_mu: 0.01
  class_weights: site
  warm_start_epochs: 20
trees:
  mode: central # on the sites' pooled training rows, as in the paper
  rounds: 300
  learning_rate: 0.05
  leaves: 63
linear:
  enabled: false
fusion:
  population: 60
  generations: 80
  tournament: 3
  mutation_sigma: 0.1
  guard: false
  calibrate: false
  objective: accuracy # the likeliest class
  refit: false
compare: # `flame compare` with this file gives the paper's Tables 2 to 12
  models: [classical, dnn3, dnn5, cnn1d, lstm, bilstm, cnn-lstm, resnet, tab-transformer,
           autoencoder, node, ft-transformer, hybrids, stability, strategies]
  seeds: 1
  pool_networks: true
  pooled_network: {optimiser: adam, learning_rate: 0.001, local_epochs: 1, patience: 15, keep: best}
