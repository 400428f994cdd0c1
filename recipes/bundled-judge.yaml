# Makes the default judge of `icd evaluate`. `make judge`, in the project's root, prepares the
# pictures and runs
#   icd fit-detector OUT --recipe bundled-judge
# data_cards/bundled-judge.md describes the data and its terms.
inject:
  qr: {share: 0.22, size: [0.12, 0.7], rotation: [-15, 15], quiet_zone: [0, 4], coloured: 0.2}
  watermark: {share: 0.7, second_mark: 0.6}
  text: {share: 0.28, second_block: 0.3}

fit:
  backbone: mobilenetv3_large_100.ra_in1k
  size: 448
  steps: 2600
  batch_size: 8
  false_alarms: {qr: 0.005, watermark: 0.05, text: 0.03}
  sources:
    - {path: ~/.cache/icd-pipeline/pictures/judge/photos, weight: 40}
    - {path: ~/.cache/icd-pipeline/pictures/judge/generated, weight: 22, score_every: 0,
       calibrate_every: 3, unsure: [text]}
    - {path: ~/.cache/icd-pipeline/pictures/judge/web, weight: 15, score_every: 0,
       calibrate_every: 0, unsure: [text]}
    - {path: ~/.cache/icd-pipeline/pictures/judge/drawings, weight: 15, score_every: 0,
       calibrate_every: 0, unsure: [text]}
    - {path: ~/.cache/icd-pipeline/pictures/judge/scenery, weight: 4, score_every: 0, calibrate_every: 0}
    - {path: ~/.cache/icd-pipeline/pictures/judge/designs, weight: 4, score_every: 0,
       calibrate_every: 0, unsure: [text]}
