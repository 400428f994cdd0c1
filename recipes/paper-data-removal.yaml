# The paper's Data Removal table at full scale, for CC12M and Stable Diffusion 1.5. Never run by us.
#   icd build CC12M qr --recipe icd-qr --set limit=100000
#   icd annotate CC12M found
#   icd mix found watermark --concept watermark --share 0.5 --total 100000 --test 10000
#   icd mix found text --concept text --share 0.5 --total 100000 --test 10000
#   icd benchmark qr out/qr --model SD15 --recipe paper-data-removal --concept qr    # and so on
# The paper gives no hyperparameters: sizes and steps here are our choice.
train: {method: paper, steps: 6000, batch_size: 16}
generate: {count: 10000}

benchmark:
  before: plain
  clean: drop
  implicitness: [plain, geom-erasing]
  methods:
    - {name: plain, seeds: [0, 1, 2]} # learns the concept, which the next ones try to undo
    - {name: esd-x, after: plain}
    - {name: esd-u, after: plain}
    - {name: fmn, after: plain}
    - {name: negative-prompt, after: plain}
    - {name: sld-strong, after: plain}
    - drop
    - mask
    - all-steps # the paper's form
    - {name: geom-erasing, seeds: [0, 1, 2]}
