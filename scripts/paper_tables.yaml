# The paper's experiments. A row's `paper` figures are copied from Chen, Jiang and Zhao (WACV 2021),
# on COCO unless the table says otherwise. `variant` is as for `fsic compare`; `data` changes what
# is prepared. Unless a table lists its `metrics`, they are these:
metrics: [Bleu_1, Bleu_2, Bleu_3, Bleu_4, METEOR, ROUGE_L, CIDEr, SPICE, WMD]
tables:
  table1:
    title: "Table 1: methods and decoders"
    rows:
      Pseudo Label: {variant: pseudo-label, paper: [63.3, 44.6, 20.9, 21.3, 19.4, 46.0, 57.2, 12.0, 14.0]}
      Deep Mutual Learning: {variant: mutual-learning, paper: [63.7, 44.9, 31.1, 21.6, 19.5, 46.2, 58.3, 12.3, 14.1]}
      NIC: &all {variant: all, paper: [64.5, 45.9, 32.1, 22.5, 20.0, 46.7, 62.4, 12.7, 14.7]}
      Att2in2: &att2in2 {variant: arch=fsic_att2in2, paper: [66.9, 48.6, 34.5, 24.3, 20.8, 48.2, 66.3, 13.2, 15.4]}
      Up-Down: &updown {variant: arch=fsic_updown, paper: [67.9, 49.8, 35.4, 25.0, 21.7, 49.3, 73.0, 14.5, 16.6]}
  table2:
    title: "Table 2: unpaired captions from another corpus (the paper's is Shutterstock)"
    rows:
      0.5% paired: {variant: all, data: {corpus: true, fraction: 0.005}, paper: [61.9, 42.4, 28.5, 18.9, 17.3, 44.6, 46.5, 9.8, 11.5]}
      0.8% paired: {variant: all, data: {corpus: true, fraction: 0.008}, paper: [63.9, 44.9, 31.0, 21.1, 18.8, 46.1, 54.7, 11.6, 13.2]}
      1% paired: {variant: all, data: {corpus: true}, paper: [64.1, 45.2, 31.3, 21.5, 19.3, 46.4, 58.4, 12.1, 14.1]}
  table3:
    title: "Table 3: ablations"
    rows:
      Mean Teacher (P): &teacher {variant: mean-teacher/pairs, paper: [62.0, 43.1, 29.4, 20.1, 18.7, 45.1, 53.8, 11.4, 13.4]}
      Mean Teacher (P+UI): {variant: mean-teacher/pairs+images, paper: [63.0, 43.9, 30.1, 20.6, 18.9, 45.6, 55.8, 11.6, 13.7]}
      Mean Teacher (P+UC): {variant: mean-teacher/pairs+captions, paper: [62.5, 43.5, 29.8, 20.5, 19.8, 45.2, 56.1, 12.0, 13.7]}
      Mean Teacher (P+UI+UC): {variant: mean-teacher, paper: [62.8, 44.2, 30.6, 21.3, 19.5, 45.5, 59.3, 12.2, 14.3]}
      P: &pairs {variant: pairs, paper: [62.9, 44.1, 30.4, 20.9, 19.2, 45.7, 56.2, 11.9, 13.7]}
      P+UI without CR: {variant: pairs+images/no-cr, paper: [64.2, 45.2, 31.1, 21.3, 19.4, 46.2, 58.0, 12.1, 13.9]}
      P+UI: {variant: pairs+images, paper: [63.8, 45.0, 31.2, 21.6, 19.6, 46.3, 58.7, 12.3, 14.2]}
      P+UC: {variant: pairs+captions, paper: [64.4, 45.6, 31.9, 22.2, 19.9, 46.7, 60.4, 12.5, 14.4]}
      P+UI+UC without CR: {variant: no-cr, paper: [64.3, 45.8, 32.1, 22.4, 19.9, 46.5, 60.7, 12.5, 14.5]}
      P+UI+UC: *all
      Extra images (the paper's are unlabelled COCO): {variant: all, data: {extra: true}, paper: [65.8, 47.5, 33.5, 23.6, 20.6, 47.9, 65.3, 13.3, 15.4]}
  table4:
    title: "Table 4: SPICE by category"
    metrics: [SPICE, SPICE_Relation, SPICE_Cardinality, SPICE_Attribute, SPICE_Size, SPICE_Color, SPICE_Object]
    rows:
      Mean Teacher (P): {variant: mean-teacher/pairs, paper: [11.4, 2.3, 0.8, 2.8, 0.9, 2.5, 23.1]}
      Mean Teacher (P+UI): {variant: mean-teacher/pairs+images, paper: [11.6, 2.6, 1.0, 2.8, 1.5, 2.3, 23.5]}
      Mean Teacher (P+UC): {variant: mean-teacher/pairs+captions, paper: [11.9, 2.3, 2.2, 3.6, 1.4, 3.8, 23.9]}
      Mean Teacher (P+UI+UC): {variant: mean-teacher, paper: [12.2, 2.9, 1.2, 3.6, 2.1, 1.5, 24.3]}
      P: {variant: pairs, paper: [11.9, 2.6, 0.5, 2.9, 1.3, 3.2, 24.1]}
      P+UI without CR: {variant: pairs+images/no-cr, paper: [12.1, 2.6, 0.6, 3.1, 1.4, 3.4, 24.3]}
      P+UI: {variant: pairs+images, paper: [12.3, 2.7, 0.6, 3.2, 1.5, 3.5, 24.6]}
      P+UC: {variant: pairs+captions, paper: [12.6, 2.6, 2.2, 3.6, 1.3, 3.5, 25.3]}
      P+UI+UC without CR: {variant: no-cr, paper: [12.5, 2.7, 1.0, 3.4, 1.6, 3.5, 25.1]}
      P+UI+UC: {variant: all, paper: [12.7, 2.8, 1.4, 3.6, 1.6, 3.6, 25.3]}
      Extra images (the paper's are unlabelled COCO): {variant: all, data: {extra: true}, paper: [13.3, 3.2, 1.4, 3.2, 2.0, 1.9, 26.6]}
  settings:
    title: "Supplement, Table 1: settings, on the validation set"
    split: valid
    metrics: [Bleu_4, CIDEr]
    rows:
      The recipe: {variant: all, paper: [22.2, 61.3]}
      lambda_x 0: {variant: lambda-images=0, paper: [22.0, 61.0]}
      lambda_x 0.01: {variant: lambda-images=0.01, paper: [22.2, 61.1]}
      lambda_x 1: {variant: lambda-images=1, paper: [22.0, 61.2]}
      lambda_y 0: {variant: lambda-captions=0, paper: [21.4, 57.5]}
      lambda_y 0.5: {variant: lambda-captions=0.5, paper: [21.9, 61.2]}
      lambda_y 2: {variant: lambda-captions=2, paper: [21.9, 60.6]}
      alpha 0: {variant: teacher-alpha=0, paper: [20.8, 57.7]}
      alpha 0.9: {variant: teacher-alpha=0.9, paper: [22.0, 60.6]}
      alpha 0.999: {variant: teacher-alpha=0.999, paper: [21.3, 59.4]}
      sigma 0.01: {variant: pseudo-sigma=0.01, paper: [22.0, 61.2]}
      sigma 1: {variant: pseudo-sigma=1, paper: [21.8, 60.8]}
  decoders:
    title: "Supplement, Table 2: decoders"
    rows:
      NIC, Mean Teacher (P): *teacher
      NIC, P: *pairs
      NIC, P+UI+UC: *all
      Att2in2, Mean Teacher (P): {variant: arch=fsic_att2in2/mean-teacher/pairs, paper: [64.3, 45.4, 31.6, 21.9, 18.9, 46.2, 54.7, 11.5, 13.3]}
      Att2in2, P: {variant: arch=fsic_att2in2/pairs, paper: [64.5, 46.0, 32.5, 22.7, 19.4, 46.7, 58.8, 11.8, 14.2]}
      Att2in2, P+UI+UC: *att2in2
      Up-Down, Mean Teacher (P): {variant: arch=fsic_updown/mean-teacher/pairs, paper: [65.2, 46.9, 33.0, 23.1, 20.2, 47.2, 63.7, 13.0, 14.9]}
      Up-Down, P: {variant: arch=fsic_updown/pairs, paper: [66.2, 48.2, 34.2, 24.2, 20.9, 48.1, 67.6, 13.5, 15.8]}
      Up-Down, P+UI+UC: *updown
  flickr30k:
    title: "Supplement, Table 3: the paper's figures are for Flickr30k"
    rows:
      Mean Teacher (P): {variant: mean-teacher/pairs, paper: [50.6, 30.2, 17.4, 10.3, 13.1, 34.7, 13.7, 6.8, 8.2]}
      P: {variant: pairs, paper: [50.6, 30.2, 17.9, 11.1, 13.4, 35.7, 14.1, 7.1, 8.2]}
      P+UI+UC: {variant: all, paper: [54.3, 33.4, 20.0, 12.0, 14.0, 36.6, 16.5, 7.7, 8.8]}
  steps:
    title: "Section 4.5: the inner steps N"
    metrics: [CIDEr]
    rows:
      N = 0: {variant: no-inner-loop, paper: [null]}
      N = 20: {variant: inner-steps=20, paper: [61.2]}
      N = 100: {variant: inner-steps=100, paper: [62.4]}
  members:
    title: "Section 4.5: decoding with part of the ensemble"
    metrics: [CIDEr]
    rows:
      One member: {variant: all, members: "0", paper: [59.6]}
      Two members: {variant: all, members: "0,1", paper: [61.4]}
      Three members: {variant: all, paper: [62.4]}
  ranks:
    title: "Section 4.3: CIDEr by rank in the beam, on the validation set"
    split: valid
    metrics: [CIDEr]
    rows:
      First: {variant: all, paper: [61.3]}
      Second: {variant: all, rank: 2, paper: [59.5]}
      Third: {variant: all, rank: 3, paper: [59.3]}
      Fourth: {variant: all, rank: 4, paper: [57.8]}
      Fifth: {variant: all, rank: 5, paper: [57.6]}
