nbspec: 2
target: status
calibrate: true
features:
  income:
    type: categorical
    number_format: {unit: $, thousands: ",", censored: true}
    edges: [1500, 2000, 3000]
    on_missing: level
    monotonic: {bad: decreasing}
  weekday: {type: categorical, column: applied, date: {format: "%d/%m/%Y", part: weekday}}
  tenure: {type: gaussian, column: applied, date: {format: "%d/%m/%Y", since: opened, since_format: "%Y-%m-%d"}}
  home: categorical
  visits: {type: poisson, min_density: 0.001}
  note: {type: multinomial, tokens: {char_ngrams: [3, 3], normalize_length: true}}
  home and age:
    type: pair
    axes: [{column: home, levels: [owner, rent]}, {column: age, edges: [35.5, 45.5]}]
fitted:
  target: status
  classes: [bad, good]
  rows: [191, 309]
  features:
    income:
      type: categorical
      number_format:
        unit: "$"
        thousands: ","
        censored: true
      edges: [1500, 2000, 3000]
      on_missing: level
      counts:
        - [58, 33]
        - [22, 56]
        - [37, 123]
        - [14, 71]
        - [60, 26]
    weekday:
      type: categorical
      column: applied
      date:
        format: "%d/%m/%Y"
        part: weekday
      counts:
        - [23, 46]
        - [29, 45]
        - [28, 48]
        - [32, 42]
        - [29, 46]
        - [23, 43]
        - [27, 39]
    tenure:
      type: gaussian
      column: applied
      date:
        format: "%d/%m/%Y"
        since: opened
        since_format: "%Y-%m-%d"
      rows: [191, 309]
      mean: [498.82722513089004, 958.3883495145631]
      variance: [245892.991091253, 966600.3993464669]
    home:
      type: categorical
      counts:
        other: [39, 61]
        owner: [66, 154]
        rent: [86, 94]
    visits:
      type: poisson
      rows: [191, 309]
      total: [559, 624]
    note:
      type: multinomial
      tokens:
        char_ngrams: [3, 3]
        normalize_length: true
        min_rows: 2
        word_rules: 2
      counts:
        "# la": [133, 91]
        "# on": [117, 198]
        "# pa": [94, 276]
        "# ti": [115, 168]
        "# 🙂 ": [114, 194]
        "#aid": [94, 276]
        "#ate": [133, 91]
        "#id ": [94, 276]
        "#ime": [115, 168]
        "#lat": [133, 91]
        "#me ": [115, 168]
        "#on ": [117, 198]
        "#pai": [94, 276]
        "#te ": [133, 91]
        "#tim": [115, 168]
        late: [133, 91]
        "on": [117, 198]
        paid: [94, 276]
        time: [115, 168]
        "🙂": [114, 194]
    home and age:
      type: pair
      axes:
        - column: home
          levels: [owner, rent]
        - column: age
          edges: [35.5, 45.5]
      counts:
        - [[25, 35], [25, 73], [16, 46]]
        - [[41, 22], [33, 39], [12, 33]]
        - [[18, 16], [16, 32], [5, 13]]
  calibration:
    settings:
      features:
        income:
          monotonic:
            bad: decreasing
        visits: {min_density: 0.001}
    rows: [191, 309]
    information: 78.47815
    weights: {income: 0.880728, weekday: 0, tenure: 0.360683, home: 0.586157, visits: 0.709954, note: 0.814134, home and age: 0}
    precisions: {income: 45.4427, weekday: 0.875766, tenure: 86.663, home: 5.69115, visits: 20.3508, note: 52.3511, home and age: 1.85987}
    variances: {income: 0.0303, home: 0.0368}
    offsets:
      tenure: [0.0029, -0.0029]
      visits: [0.0029, -0.0029]
      note: [0.000846, -0.000846]
    corrections:
      income:
        - [-0.0129, 0.0129]
        - [0.0214, -0.0214]
        - [-0.0123, 0.0123]
        - [0.0261, -0.0261]
        - [0.0388, -0.0388]
      home:
        other: [-0.0797, 0.0797]
        owner: [-0.0086, 0.0086]
        rent: [0.0504, -0.0504]
  ledger:
    batches:
      - rows: 300
        digest: "53f7f5ae01"
        sketch: "dyDiwJN0zEcw0Ck+0L/80cyc0vQm0wbo1mPs16kg2gZE2qYa3Y+k3ekq3rz44Agc4CXe4XA64fYO4f644hGs4nJw4sJS4sdI4sg84xiG4zB+44IU5Ups5XE+5YTa5Yd45sTe5vNC5xjE547g6E6O6JD06KWo6TYE6VYo6ZP66ZdG6c/u6g+S6jdm6mP46nkU6v9e6xVI6yXi62fK66W868Eg68527BsM7B047DJO7HGG7MC47YJ87crc7guC7hEu7hn4"
      - rows: 200
        digest: c1b073f9a9
        sketch: "eQDuxHbAxZce0JWK0Kg41BPY1LBK2I2S2KHq3TBo3cIc3fk83jwQ38bU4H8S4LXS4o7S4sPY4u6A4+xw5GT25YJy5Y3W5ht45pEs58A66IAI6Jvw6N0w6QT06SzO6T/I6Xco6Z1G6drO6ez+6l366yNi64d67Dfi7HhS7Iok7Q3a7cl67kvW7uSS7vkm7z/u705o75cg78Ew8AXs8H/E8KJg8OX48VM48Vz+8XPg8Zda8a5A8b+28dG48ek28e6Q8fsw"
