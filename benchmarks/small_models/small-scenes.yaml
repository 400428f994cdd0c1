# The paper's comparison at a scale for two cores: drawn scenes, and a 32 px model from nothing.
# benchmarks/reproduce.py runs it, and adds the fitted labeller, the judge and the base models.
size: 64 # a QR code needs 25 px to be drawn; everything then sees the images at half that
shard_size: 5000
test_share: 0.08

inject: # large and frequent, or so small a model would seldom draw them
  qr: {share: 0.8, size: [0.42, 0.55]}
  watermark: {share: 0.85, size: [0.25, 0.34], opacity: [0.75, 0.9], fonts: heavy, styles: wordmark,
              colours: white, finishes: plate, layouts: [corner, edge, anywhere], rotation: 0,
              second_mark: 0}
  text: {share: 0.65, size: [0.25, 0.34], fonts: heavy, styles: meme, rotation: 0, second_block: 0}

captions: {labels: detections}

fit: {size: 32, steps: 600, batch_size: 48}

train:
  method: paper
  scratch: {compact: true, text_layers: 1}
  resolution: 32
  steps: 400
  batch_size: 32
  optimiser: muon
  learning_rate: 0.003
  embedding_learning_rate: 0.1
  marked_share: 0.5
  checkpoint_every: 500
  previews: 0

generate:
  count: 256
  steps: 10
  guidance: 2 # at more, the base models seldom draw the marks, which hide what a prompt asks for
  batch_size: 32
  precision: bf16

evaluate:
  threshold: 0.3 # a generated mark is fainter to the judge than a real one; fixed before any comparison
  size: 32
  frechet: [resnet]
  resnet_side: 64
  clip_images: 32
  precision: bf16
