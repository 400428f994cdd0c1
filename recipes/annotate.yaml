# The default of `icd annotate`: find what the images hold, and change none of them.
resize: none # for `icd build`
detectors: [bundled]
captions:
  grid: 8
  labels: detections
  threshold: 0.5 # `icd caption` can change it later, with no detector run
