nbspec: 1
target: label
relabel: {c2: c1}
prior: uniform
sample_weight: bread_weight
alpha: 0.5
ddof: 1
var_smoothing: 1.0e-6
missing_values: [NA, -999]
thresholds: {c0: 0.6}
features:
  height: {type: gaussian, weight: 0.5}
  age: {type: categorical, edges: [0, 30, 50, 500]}
  tall: {type: bernoulli, column: height, binarize: 172}
  city: {type: categorical, alpha: 2}
  fruit: multinomial
  bread: multinomial
  note: {type: multinomial, complement: true, tokens: {min_count: 30, max_ngram: 2, stop_words: ["no"], binary: true}}
  words: {type: bernoulli, column: note, tokens: {lowercase: false}}
fitted:
  target: label
  relabel:
    c2: c1
  sample_weight: bread_weight
  missing_values: [NA, -999]
  classes: [c0, c1]
  rows: [108.5, 190.5]
  features:
    height:
      type: gaussian
      rows: [104, 170.5]
      mean: [169.2, 172.51953079178887]
      variance: [32.85227211538461, 61.066134677204374]
    age:
      type: categorical
      edges: [0, 30, 50, 500]
      counts:
        - [0, 0]
        - [20.5, 44.5]
        - [39.5, 64.5]
        - [32, 61]
        - [0, 0]
    tall:
      type: bernoulli
      column: height
      binarize: 172
      counts:
        "false": [76.5, 83]
        "true": [27.5, 87.5]
    city:
      type: categorical
      counts:
        Graz: [17, 46.5]
        Linz: [22.5, 21]
        Sankt Pölten: [33, 45.5]
        "the \"Ring\", Wien": [29, 59.5]
    fruit:
      type: multinomial
      counts:
        fruit: [183.5, 611]
    bread:
      type: multinomial
      counts:
        bread: [186, 309]
    note:
      type: multinomial
      tokens:
        min_count: 30
        max_ngram: 2
        stop_words: ["no"]
        binary: true
      counts:
        "007": [32.5, 68]
        green: [41, 66.5]
        "null": [52, 58.5]
        red: [45, 83.5]
        straße: [30, 69]
    words:
      type: bernoulli
      column: note
      tokens:
        lowercase: false
      rows: [95.5, 159.5]
      counts:
        "007": [32.5, 68]
        Straße: [30, 69]
        green: [41, 66.5]
        "no": [47.5, 61]
        "null": [52, 58.5]
        red: [45, 83.5]
