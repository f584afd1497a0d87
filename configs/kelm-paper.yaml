# The KELM-LSTM-Transformer paper's settings, on the synthetic table that has its rows and columns:
#   flame simulate configs/kelm-paper.yaml --data alzheimers_disease_data.csv
# For an ablation add --set network.model=lstm-transformer, kelm-transformer, kelm-lstm,
# transformer, lstm or kelm. docs/reference/networks.md lists where FLAME departs from the paper, and why.
name: kelm-paper
target: Diagnosis
id: PatientID # as a feature it gives away which labels are noise
sites: 5 # the paper pools its rows, as --sites 1 does
split: {test: 0.2}
network:
  model: kelm-lstm-transformer
  dropout: 0.1
  strategy: fedavg
  optimiser: adam
  learning_rate: 0.001
  momentum: 0.9
  server_momentum: 0
  weight_decay: 1.0e-4
  clip_norm: 0
  class_weights: none
  batch_size: 64
  local_epochs: 1
  rounds: 200
  patience: 10
  score: loss
  kelm_gamma: 0.01
  kelm_lambda: 1.0e-5 # this overfits; unset, it is chosen on validation rows
trees:
  mode: none
linear:
  enabled: false
fusion:
  refit: false
compare: # `flame compare` with this file gives the paper's Tables 3 and 4
  models: [tab-transformer, saint, tabnet, xgboost-linear, deepfm, node, autoint, ft-transformer,
           kelm-lstm-transformer, ablation]
  seeds: 3
  pool_networks: true
