# Of those with MCI at baseline, who has dementia within three years?
# For an ADNIMERGE or TADPOLE export, which ADNI gives only under its data use agreement.
#   flame simulate configs/adnimerge.yaml --data ADNIMERGE.csv
name: adnimerge
id: RID
visits:
  time: VISCODE
  duplicates: blank
target: DX
conversion:
  years: 3
  stage_column: DX_bl # DX is often blank, even at baseline
  from_stage: [EMCI, LMCI]
  to_stage: [Dementia, MCI to Dementia, NL to Dementia]
missing:
  "*": [-4, -1]
  # Differences between two trials, which can truly be negative.
  RAVLT_learning: []
  RAVLT_forgetting: []
  RAVLT_perc_forgetting: []
# Named one by one, because an export also holds dates, scanner versions and a copy of each
# baseline value.
features:
  [DX_bl, AGE, PTGENDER, PTEDUCAT, PTMARRY, APOE4,
   CDRSB, ADAS11, ADAS13, MMSE, FAQ,
   RAVLT_immediate, RAVLT_learning, RAVLT_forgetting, RAVLT_perc_forgetting,
   FDG, AV45, ABETA, TAU, PTAU,
   Ventricles, Hippocampus, WholeBrain, Entorhinal, Fusiform, MidTemp, ICV]
