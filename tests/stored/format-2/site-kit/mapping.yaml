format_version: 1
missing: [-99]
columns:
  Quartale: {name: age, factor: 0.25, offset: 1}
  Geschlecht: {name: sex, values: {1: M, 2: F}}
