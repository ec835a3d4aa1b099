"""Small inputs on which other naive Bayes tools have failed. The figures come from 60-digit arithmetic."""

import pytest

import nbspec

# name: (spec after `nbspec: 1`, rows to fit, rows to score, each row's probability of the first class)
CASES = {
    "no variance in one class": (
        "features: {x: gaussian}",
        "x,y 2,bike 2,bike 2,bike 2,other 3,other 4,other",
        "x 2 3",
        [0.9999860274041686, 0],
    ),
    "a constant column": (
        "features: {d: gaussian, p: gaussian}",
        "d,p,y 0.1,60,calm 0.1,64,calm 0.1,71,calm 0.1,70,busy 0.1,82,busy 0.1,75,busy 0.1,79,busy",
        "d,p 0.1,68 0.1,80 0.2,80",
        [0.21954104301614816, 0.9956747252638493, 0.9956747252638493],
    ),
    "columns of very different scales": (
        "features: {b: gaussian, r: gaussian}",
        "b,r,y 1e6,0.1,lo 9e6,0.3,lo 1e6,0.5,hi 9e6,0.7,hi",
        "b,r 5e6,0.35 5e6,0.6",
        [0.12129773044933582, 0.9996370172073151],
    ),
    "a large offset": (
        "features: {x: gaussian}",
        "x,y 1700000001,a 1700000002,a 1700000003,a 1700000004,b 1700000006,b 1700000008,b",
        "x 1700000003 1700000004",
        [0.8362582766827542, 0.17409871385563305],
    ),
    "rows sorted by class": (
        "var_smoothing: 0.1\nfeatures: {x: gaussian}",
        "x,y 1,a 2,a 3,a 8,b 9,b 13,b",
        "x 4 6",
        [0.9197768541608993, 0.1885110290105975],
    ),
    "weights": (
        "sample_weight: n\nfeatures: {k: gaussian, b: categorical}",
        "k,b,y,n 1,card,s,3 3,wood,s,1 4,wood,l,2 8,wood,l,2 900000,steel,xl,0",
        "k,b 3,wood 3,steel",
        [0.6116617050800066, 0.3865142676107144],
    ),
    "a class without rows": (
        "classes: [cat, dog, yak]\nfeatures: {s: categorical, k: gaussian}",
        "s,k,y purr,3,cat purr,5,cat bark,6,dog purr,12,dog",
        "s,k bark,6 purr,4",
        [0.2507652941045009, 0.9474976376972116],
    ),
    "a class without rows under a uniform prior": (
        "classes: [cat, dog, yak]\nprior: uniform\nfeatures: {k: gaussian}",
        "k,y 3,cat 5,cat 6,dog 12,dog 9,dog",
        "k 6.5",
        [0.15338604398928293],
    ),
    "alpha 0": (
        "alpha: 0\nfeatures: {p: {type: multinomial, columns: [e, h, j]}}",
        "e,h,j,y 3,1,0,fry 1,0,1,tart",
        "e,h,j 2,0,0 1,1,0",
        [0.6923076923076923, 1],
    ),
    "bernoulli with three classes": (
        "features: {w: bernoulli}",
        "w,y 1,a 1,a 1,a 0,b 1,c 0,c",
        "w 1 0",
        [0.6428571428571429, 0.2647058823529412],
    ),
    "complement of one column": (
        "features: {h: {type: multinomial, columns: [h], complement: true}}",
        "h,y 1,a 2,a 40,b 50,b",
        "h 1 45",
        [0.5, 0.5],
    ),
    "unseen levels": (
        "features: {r: categorical, d: categorical}",
        "r,d,y 1,mon,no 1,tue,no 2,tue,no 2,mon,yes",
        "r,d 9,mon 9,sun",
        [0.6428571428571429, 0.75],
    ),
    "missing values": (
        "features: {s: categorical, p: gaussian}",
        "s,p,y clay,6,oat clay,NA,oat ,7,oat sand,5,rye sand,6,rye",
        "s,p ,6.2 sand,NA ,NA",
        [0.7694955685050745, 1 / 3, 0.6],
    ),
    "values on an edge": (
        "features: {s: {type: categorical, edges: [0.3, 0.7]}, h: {type: bernoulli, column: s, binarize: 0.3}}",
        "s,y 0.1,a 0.2,a 0.3,b 0.5,b 0.7,b",
        "s 0.3 0.29999999999 0.7",
        [1 / 3, 9 / 11, 1 / 7],
    ),
    "labels written as floats": ("features: {c: categorical}", "c,y p,2.0 p,2.0 q,10.0", "c p", [9 / 11]),
    "levels that look like numbers": (
        "features: {s: categorical}",
        "s,y 010,a 010,a 08,a 8,b 10,b 3e2,b 300,a",
        "s 010 10 08 8 3e2",
        [0.782608695652174, 0.375, 0.7058823529411765, 0.375, 0.375],
    ),
    "NA and None as levels": (
        "features: {l: categorical, c: categorical}",
        "l,c,y NA,None,high NA,None,high ZA,Full,low ZA,None,low",
        "l,c NA,None ,None",
        [9 / 11, 0.6],
    ),
    "a blank line in one column": (
        "features: {s: categorical}",
        "s,y blue,out blue,out grey,in",
        "s blue  grey",
        [2 / 11, 1 / 3, 4 / 7],
    ),
}


@pytest.mark.parametrize(("declaration", "train", "score", "expected"), CASES.values(), ids=CASES)
def test_probabilities_match_exact_arithmetic(tmp_path, declaration, train, score, expected):
    for name, rows in ("train.csv", train), ("score.csv", score):
        (tmp_path / name).write_text(rows.replace(" ", "\n") + "\n")
    spec = nbspec.loads(f"nbspec: 1\ntarget: y\n{declaration}\n").fit(tmp_path / "train.csv")
    probabilities = nbspec.loads(spec.dumps()).compile().predict_proba(tmp_path / "score.csv")
    assert probabilities[:, 0].tolist() == pytest.approx(expected, abs=1e-12)
