# Every family, with a comment that must survive.
nbspec: 1
target: label
calibrate: true
features:
  height: gaussian
  income: lognormal
  visits: poisson
  city: categorical   # and this one
  age: {type: categorical, edges: [30, 50]}
  member: bernoulli
  owns: {type: bernoulli, columns: [car, bike]}
  basket: {type: multinomial, columns: [fruit, bread]}
  note: {type: multinomial, tokens: {max_ngram: 2}}
fitted:
  target: label
  classes: [c0, c1, c2]
  rows: [67, 67, 66]
  features:
    height:
      type: gaussian
      rows: [64, 61, 60]
      mean: [170.13875, 172.62852459016392, 173.31666666666666]
      variance: [36.512014062499986, 62.988422413329744, 64.96995555555554]
    income:
      type: lognormal
      rows: [57, 62, 58]
      mean: [7.129716886631905, 7.334577104676126, 7.5400498743614754]
      variance: [0.9534747937574045, 0.9297986178497224, 0.8271842605011073]
    visits:
      type: poisson
      rows: [60, 61, 58]
      total: [74, 141, 172]
    city:
      type: categorical
      counts:
        Graz: [10, 11, 18]
        Linz: [17, 11, 5]
        Sankt Pölten: [18, 20, 15]
        "the \"Ring\", Wien": [16, 17, 22]
    age:
      type: categorical
      edges: [30, 50]
      counts:
        - [13, 18, 13]
        - [25, 19, 26]
        - [20, 24, 18]
    member:
      type: bernoulli
      counts:
        "false": [31, 30, 32]
        "true": [27, 28, 31]
    owns:
      type: bernoulli
      columns: [bike, car]
      rows: [67, 67, 66]
      counts:
        bike: [30, 20, 38]
        car: [39, 31, 27]
      missing:
        bike: [7, 9, 3]
        car: [5, 3, 7]
    basket:
      type: multinomial
      columns: [bread, fruit]
      counts:
        bread: [124, 128, 96]
        fruit: [111, 178, 236]
    note:
      type: multinomial
      tokens: {max_ngram: 2}
      counts:
        "007": [26, 31, 26]
        "007 007": [2, 1, 4]
        "007 green": [3, 3, 5]
        "007 no": [3, 3, 2]
        "007 null": [1, 8, 2]
        "007 red": [6, 6, 4]
        "007 straße": [2, 3, 0]
        green: [32, 21, 35]
        green 007: [4, 2, 5]
        green green: [5, 0, 7]
        green no: [1, 4, 1]
        green null: [2, 1, 0]
        green red: [3, 7, 5]
        green straße: [6, 1, 7]
        "no": [35, 31, 27]
        no 007: [3, 3, 3]
        no green: [6, 4, 1]
        no no: [4, 5, 3]
        no null: [7, 2, 2]
        no red: [4, 2, 5]
        no straße: [4, 3, 2]
        "null": [33, 37, 20]
        null 007: [7, 2, 2]
        null green: [3, 2, 4]
        null no: [5, 4, 1]
        null null: [3, 6, 3]
        null red: [4, 3, 2]
        null straße: [2, 8, 2]
        red: [30, 29, 37]
        red 007: [2, 5, 3]
        red green: [4, 1, 4]
        red no: [5, 3, 9]
        red null: [3, 4, 2]
        red red: [2, 3, 3]
        red straße: [2, 4, 6]
        straße: [21, 28, 23]
        straße 007: [1, 4, 1]
        straße green: [2, 3, 5]
        straße no: [2, 1, 0]
        straße null: [3, 5, 4]
        straße red: [1, 2, 3]
        straße straße: [1, 0, 0]
  calibration:
    offset: [0.026526, -0.023053, -0.003473]
    weights: {height: 0.178196, income: 0.124717, visits: 0.680154, city: 0.683781, age: 0.0, member: 0.0, owns: 0.637272, basket: 0.513311, note: 0.086774}
