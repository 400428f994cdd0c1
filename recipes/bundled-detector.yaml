# Makes the bundled detector. `make detector`, in the project's root, prepares the pictures and runs
#   icd fit-detector OUT --recipe bundled-detector
# data_cards/bundled-detector.md describes the data and its terms.
inject:
  qr: {share: 0.1, size: [0.05, 0.8], rotation: [-25, 25], quiet_zone: [0, 4], opacity: [0.75, 1],
       coloured: 0.3, min_module_pixels: 1, box_around: ink}
  text: {share: 0.22, size: [0.02, 0.3], second_block: 0.5, box_around: ink}
  watermark:  # a choice that is named twice is twice as likely
    share: 0.6
    second_mark: 0.5
    styles: [wordmark, logo, icon, handle, credit, signature, byline, account, initials, sparkle,
             file, scrawl]
    layouts: [corner, corner, flush, flush, margin, margin, edge, edge, centre, centre, anywhere,
              tiled, tiled, bar, bar]
    colours: [white, grey, black, colour, colour]
    opacity: [0.17, 1]
    logos:  # Sina's and Zhihu's are held-out marks; the car makers', from 00353 on, are only scored
      folder: ../shared/data/logos/images
      leave_out: [00010.png, 00014.png, "0035[3-9].png", "003[6-9]?.png", "004??.png"]

fit:
  backbone: mobilenetv4_conv_small.e2400_r224_in1k
  closer: 1056  # so that pictures of 1,024 px, which are common, need no second look
  steps: 24000
  batch_size: 16
  wide_every: 2
  learning_rate: 0.0013
  teachers: [{name: ppocr, side: 448}]
  taught_from: 0.7
  thickest_taught: 0.13  # in a photo with no text, PP-OCR boxes the main object
  largest_guess: 1  # the images with no boxes are stock previews, which are marked all over
  false_alarms: {qr: 0.005, watermark: 0.03}
  sources:  # where `score_every` is 4, the files whose number leaves 3 over 4 are only ever scored
    - {path: ../shared/data/watermark-web, weight: 27, parts: ../data_cards/bundled-parts-web.json,
       concept: watermark, boxes: ../data_cards/bundled-boxes-web.json}
    - {path: ../shared/data/photos-flickr, weight: 7, score_every: 4, calibrate_every: 4,
       concept: watermark, boxes: ../data_cards/bundled-boxes-flickr.json}
    - {path: ../shared/data/photos-coco, weight: 3, score_every: 4, calibrate_every: 0,
       concept: watermark, boxes: ../data_cards/bundled-boxes-coco.json}
    - {path: ../shared/data/photos-small, weight: 9, score_every: 4, calibrate_every: 0, limit: 3200,
       concept: watermark, boxes: ../data_cards/bundled-boxes-small.json}
    - {path: ../shared/data/qr-boofcv, weight: 8, score_every: 4, concept: qr}
    - {path: ../shared/data/text-borndigital, weight: 12, score_every: 4, concept: text, unsure: [watermark]}
    - {path: ../shared/data/text-scene, weight: 13, score_every: 4, concept: text}
    - {path: ../shared/data/watermark-stock, weight: 3, score_every: 4, calibrate_every: 0,
       concept: watermark, boxes: ../data_cards/bundled-boxes-stock.json}
    - {path: ../shared/data/watermark-shop, weight: 7, score_every: 4, calibrate_every: 0,
       concept: watermark, boxes: ../data_cards/bundled-boxes-shop.json}
    - {path: ~/.cache/icd-pipeline/pictures/detector/drawings, weight: 10, score_every: 0,
       calibrate_every: 0, limit: 3000}
    - {path: ~/.cache/icd-pipeline/pictures/detector/scenery, weight: 2, score_every: 0, calibrate_every: 0}
    - {path: ~/.cache/icd-pipeline/pictures/detector/designs, weight: 5, score_every: 0, calibrate_every: 0}
