// A reader of frozen nbspec models, for Node and browsers. It has no dependencies.
// The numbered sections follow the steps of "Writing a reader" in nbspec's manual.

// 1. Load the spec

const FORMAT_VERSIONS = [1, 2];

// A key that is not listed could change the scores, so `load` rejects it.
const SPEC_KEYS = [
  ...["nbspec", "classes", "prior", "thresholds", "features"],
  ...["$schema", "name", "description", "metadata", "target", "relabel", "missing_values", "input", "examples"],
];
const COMMON_FEATURE_KEYS = ["type", "description", "weight", "offset", "missing_values", "on_missing"];
const AXIS_KEYS = ["column", "number_format", "date", "levels", "edges", "missing_values", "on_missing"];
const NESTED_KEYS = {
  tokens: [
    ...["lowercase", "min_length", "stop_words", "max_ngram", "binary", "min_count"],
    ...["word_rules", "words", "char_ngrams", "char_scope", "normalize_length"],
  ],
  number_format: ["unit", "thousands", "decimal", "censored"],
  date: ["format", "part", "since", "since_format"],
};

/** Create a model from a frozen spec, as `nbspec export SPEC --to json --frozen` writes it. */
export function load(spec) {
  if (!FORMAT_VERSIONS.includes(spec?.nbspec)) {
    throw new Error(`Expected a parsed nbspec file of format version ${FORMAT_VERSIONS.join(" or ")}.`);
  }
  assertFrozen(Array.isArray(spec.classes) && spec.features && !spec.fitted, "the spec");
  assertKnownKeys(spec, SPEC_KEYS, "the spec");
  const classes = Object.freeze([...spec.classes]);
  if (classes.some((label) => typeof label === "number" && !Number.isSafeInteger(label))) {
    throw new Error("A class is an integer too large for JavaScript. Write the classes as text.");
  }
  const logPrior = toVector(spec.prior, classes.length, "the prior").map(Math.log);
  const allFeatures = Object.entries(spec.features).map(([name, feature]) => loadFeature(name, feature, classes));
  const activeFeatures = allFeatures.filter((feature) => feature.weight > 0 || feature.offset);
  const features = activeFeatures.length ? activeFeatures : allFeatures.slice(0, 1);
  const buildResult = createResultBuilder(classes, spec.thresholds);
  const columns = Object.freeze([...new Set(features.flatMap((feature) => feature.columns))]);
  return Object.freeze({ classes, columns, ...createScorer(logPrior, features, columns, buildResult) });
}

const FREEZE_COMMAND = "nbspec export SPEC --to json --frozen";

function assertFrozen(condition, subject) {
  if (!condition) throw new Error(`Cannot read ${subject}. Freeze the spec: ${FREEZE_COMMAND}`);
}

function assertSupported(condition, subject, setting) {
  if (condition) return;
  const hint = `Freeze the spec (${FREEZE_COMMAND}), and use the reader of the same nbspec release.`;
  throw new Error(`Cannot read ${subject}: this reader does not support ${setting}. ${hint}`);
}

function assertKnownKeys(object, knownKeys, subject) {
  const unknownKey = Object.keys(object).find((key) => !knownKeys.includes(key));
  assertSupported(unknownKey === undefined, subject, `the key ${JSON.stringify(unknownKey)}`);
}

function toVector(list, length, subject) {
  assertFrozen(Array.isArray(list) && list.length === length && list.every(Number.isFinite), subject);
  return Float64Array.from(list);
}

function assertOneOf(value, choices, subject, key) {
  assertSupported(choices.includes(value), subject, `${key}: ${JSON.stringify(value)}`);
}

/** Validate the settings that a feature and the axis of a pair have in common. */
function validateSettings(settings, knownKeys, subject, isTable) {
  assertFrozen(settings.missing_values && settings.on_missing, subject);
  assertKnownKeys(settings, knownKeys, subject);
  for (const [key, nestedKeys] of Object.entries(NESTED_KEYS)) {
    if (settings[key]) assertKnownKeys(settings[key], nestedKeys, `the \`${key}\` of ${subject}`);
  }
  assertOneOf(settings.on_missing, ["skip", "error", ...(isTable ? ["level"] : [])], subject, "on_missing");
  assertOneOf(settings.on_unseen ?? "skip", ["skip", "error"], subject, "on_unseen");
  assertOneOf(settings.date?.part ?? "hour", Object.keys(DATE_PARTS), subject, "part");
  assertOneOf(settings.tokens?.word_rules ?? 1, [1, 2], subject, "word_rules");
  assertOneOf(settings.tokens?.char_scope ?? "word", ["word", "text"], subject, "char_scope");
}

function loadFeature(name, feature, classes) {
  const subject = `the feature ${JSON.stringify(name)}`;
  assertFrozen(feature.weight >= 0, subject);
  const variant = feature.type + (feature.tokens ? " tokens" : feature.edges || isDatePart(feature) ? " edges" : "");
  const handler = FEATURE_HANDLERS.get(variant);
  assertSupported(handler, subject, `the type ${JSON.stringify(variant)}`);
  const isTable = handler.keys.includes("scores");
  validateSettings(feature, [...COMMON_FEATURE_KEYS, ...handler.keys], subject, isTable);
  for (const axis of feature.axes ?? []) validateSettings(axis, AXIS_KEYS, `an axis of ${subject}`, true);
  const columns = (feature.axes ?? [feature]).flatMap(listColumns);
  assertFrozen(columns.every((column) => typeof column === "string"), subject);

  // A feature is uniform if all classes have the same parameters, and none can give log 0.
  let isUniform = !feature.tokens;
  const readNumbers = (list) => toVector(list, classes.length, subject);
  const readVector = (list) => {
    const values = readNumbers(list);
    const hasFiniteLog = feature.mean || (values[0] > 0 && (values[0] < 1 || feature.type !== "bernoulli"));
    isUniform &&= hasFiniteLog && values.every((value) => value === values[0]);
    return values;
  };
  const readScores = (list) => {
    isUniform = false; // a table's terms are compared directly
    if (!feature.scores) return computeLogs(readNumbers(list));
    assertFrozen(Array.isArray(list), subject);
    return readNumbers(list.map((score) => score ?? 0)).map((score, c) => (list[c] === null ? -Infinity : score));
  };
  const readColumnVector = (column) =>
    readVector(feature.columns ? feature.probability?.[column] : feature.probability);
  const table = feature.scores ?? feature.probability ?? feature.counts;
  assertFrozen(table || feature.mean || feature.rate, subject);
  const parameters = { classes, table, readNumbers, readVector, readScores, readColumnVector };
  const inputs = (feature.columns ?? [feature.column]).map((column) => ({
    read: handler.createReader({ ...feature, column, columns: undefined }, table),
    add: handler.createAdder(feature, parameters, column),
  }));
  const offset = feature.offset && readNumbers(feature.offset);
  return { name, columns, inputs, weight: feature.weight, offset: offset?.some(Boolean) && offset, isUniform };
}

const isDatePart = (settings) => settings.type === "categorical" && settings.date?.part !== undefined;
const listColumns = ({ columns, column, date }) => columns ?? (date?.since ? [column, date.since] : [column]);

/** Looks up cells. An absent column takes the one other key that differs only in case, form or padding. */
class RecordView {
  #record;
  #isMap;
  #variants;

  constructor(columns) {
    this.columns = new Set(columns);
  }

  open(record) {
    this.#record = record;
    this.#isMap = record instanceof Map;
    this.#variants = null;
  }

  /** `isInherited` says that every object has the key, as for "constructor". */
  get(column, foldedColumn, isInherited) {
    const record = this.#record;
    const isMap = this.#isMap;
    const value = isMap ? record.get(column) : isInherited && !Object.hasOwn(record, column) ? undefined : record[column];
    if (value !== undefined) return value;
    if (!this.#variants) {
      this.#variants = new Map();
      for (const key of isMap ? record.keys() : Object.keys(record)) {
        if (this.columns.has(key)) continue;
        const folded = foldText(trimSpace(String(key)));
        this.#variants.set(folded, this.#variants.has(folded) ? DUPLICATE_KEY : isMap ? record.get(key) : record[key]);
      }
    }
    return this.#variants.get(foldedColumn);
  }
}

// 2. Read each value. A parser takes a cell, and a reader a RecordView.
// Both return the value to score, null if it is missing, or an InvalidValue.

class InvalidValue {
  constructor(reason, column) {
    this.reason = reason;
    this.column = column;
  }
}

const MISSING_VALUE = new InvalidValue("needs a value");
const UNSEEN_LEVEL = new InvalidValue("is not a level that the model knows");
const INVALID_LEVEL = new InvalidValue("must be text, a finite number or a boolean");
const INVALID_NUMBER = new InvalidValue("must be a finite number");
const INVALID_BOOLEAN = new InvalidValue("must be true or false");
const INVALID_DATE = new InvalidValue("must be a date, as text in the model's format or in ISO 8601");
const DUPLICATE_KEY = new InvalidValue("has several keys that differ only in case");
const NEGATIVE_NUMBER = new InvalidValue("must be 0 or more");
const NON_POSITIVE_NUMBER = new InvalidValue("must be above 0");

const NUMBER_PATTERN = /^[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?$/;
const ZERO_FRACTION_PATTERN = /^-?(?:0|[1-9][0-9]*)\.0+$/;
const LONE_SURROGATE_PATTERN = /[\ud800-\udfff]/u; // with the u flag, a surrogate pair does not match
const BOOLEAN_PATTERN = /^(?:true|false)$/i;
const MISSING_NUMBER_PATTERN = /^(?:na|n\/a|nan|null|none|\?)$/i;
const INFINITY_PATTERN = /^[+-]?inf(?:inity)?$/i;
const ASCII_PATTERN = /^[\0-\x7f]*$/;
const YES_PATTERN = /^(?:yes|y|t)$/i;
const NO_PATTERN = /^(?:no|n|f)$/i;

const isSpace = (charCode) => charCode === 0x20 || charCode === 0xa0 || (charCode >= 0x09 && charCode <= 0x0d);
const isAbsent = (value) => value === undefined || value === null || Number.isNaN(value);

function trimSpace(text) {
  let start = 0;
  let end = text.length;
  while (start < end && isSpace(text.charCodeAt(start))) start++;
  while (start < end && isSpace(text.charCodeAt(end - 1))) end--;
  return text.slice(start, end);
}

function toLevel(value) {
  if (typeof value === "string") {
    if (LONE_SURROGATE_PATTERN.test(value)) return INVALID_LEVEL;
    const text = trimSpace(value);
    if (text.endsWith("0") && ZERO_FRACTION_PATTERN.test(text)) {
      return text.slice(0, text.indexOf(".")).replace("-0", "0");
    }
    return text.length <= 5 && BOOLEAN_PATTERN.test(text) ? text.toLowerCase() : text;
  }
  if (typeof value === "boolean" || typeof value === "bigint") return String(value);
  if (!Number.isFinite(value)) return INVALID_LEVEL;
  if (Number.isSafeInteger(value)) return String(value);
  if (Number.isInteger(value)) return String(BigInt(value));
  if (Math.abs(value) >= 1e-4) return String(value);
  return value.toExponential().replace(/e-(\d)$/, "e-0$1");
}

/** Return the key for Unicode caseless matching. The case mappings equal case folding, except for U+0131. */
function foldText(text) {
  if (ASCII_PATTERN.test(text)) return text.toLowerCase();
  const fold = (part) => part.toLowerCase().toUpperCase().toLowerCase();
  return text.normalize("NFD").replace(/[^\u0131]+/g, fold).replaceAll("\u03c2", "\u03c3").normalize("NFC");
}

function createCellReader({ column, on_missing }, parse) {
  const [foldedColumn, isInherited] = [foldText(trimSpace(column)), column in Object.prototype];
  const missingValue = on_missing === "error" ? MISSING_VALUE : null;
  return (view) => {
    const cell = view.get(column, foldedColumn, isInherited);
    const value = cell === DUPLICATE_KEY ? cell : (parse(cell) ?? missingValue);
    return value instanceof InvalidValue ? new InvalidValue(value.reason, column) : value;
  };
}

function createLevelParser(settings) {
  const missingLevels = new Set(["", ...settings.missing_values.map(toLevel)]);
  return (value) => {
    if (isAbsent(value)) return null;
    const level = toLevel(value);
    return missingLevels.has(level) ? null : level;
  };
}

function parsePlainNumber(text) {
  if (NUMBER_PATTERN.test(text)) return Number(text);
  return /^true$/i.test(text) ? 1 : /^false$/i.test(text) ? 0 : NaN;
}

const SPACES = " \u00a0\u202f\u2009";
const THOUSANDS_CHARACTERS = { ",": ",", ".": ".", " ": SPACES, "'": "'\u2019" };
const SIGN_BY_AFFIXES = { "|": 1, "+|": 1, "|+": 1, "-|": -1, "\u2212|": -1, "(|)": -1, "|-": -1 };

const escapePattern = (text) => text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");

/** Return the greatest float64 below `x`. */
function nextDown(x) {
  if (x === 0) return -Number.MIN_VALUE;
  const bits = new BigInt64Array(Float64Array.of(x).buffer);
  bits[0] += x > 0 ? -1n : 1n;
  return new Float64Array(bits.buffer)[0];
}

/** Return a function from trimmed text in a `number_format` to its number, or NaN. */
function createFormatParser({ unit = [], thousands, decimal = thousands === "." ? "," : ".", censored }) {
  const units = [unit].flat().map(escapePattern).sort((a, b) => b.length - a.length);
  const [anyUnit, mark, spaces] = [units.join("|") || "[^\\s\\S]", `[${decimal}]`, `[${SPACES}]*`];
  const separator = `[${THOUSANDS_CHARACTERS[thousands] ?? ""}]`;
  const grouped = `[1-9]\\d{0,2}(?:${separator}\\d{3})+|[1-9]\\d?(?:${separator}\\d{2})+${separator}\\d{3}`;
  const number = `((?:${grouped}|\\d+)(?:${mark}\\d*)?|${mark}\\d+)(?:[eE]([-+]?\\d+))?`;
  const prefix = ["<=?|>=?|\u2264|\u2265", "[-+\u2212(]", anyUnit, "[-+\u2212(]"].map((p) => `(?:(${p})${spaces})?`);
  const suffix = ["[-+)]", anyUnit, "[-+)]"].map((p) => `(?:${spaces}(${p}))?`);
  const pattern = new RegExp(`^${prefix.join("")}${number}${suffix.join("")}$`, "u");
  const separators = new RegExp(separator, "g");
  return (text) => {
    const match = pattern.exec(text);
    if (!match) return /\d/.test(text) ? NaN : parsePlainNumber(text);
    const [, comparison, sign1 = "", unitBefore, sign2 = "", digits, exponent = 0, sign3 = "", unitAfter, sign4 = ""] = match;
    const affixes = `${sign1}${sign2}|${sign3}${sign4}`;
    if ((comparison || affixes === "|+") && !censored) return NaN;
    const shift = unitBefore === "%" || unitAfter === "%" ? 2n : 0n; // so that 85.2% equals 0.852
    const x = SIGN_BY_AFFIXES[affixes] * Number(`${digits.replace(separators, "").replace(",", ".")}e${BigInt(exponent) - shift}`);
    return comparison?.[0] === "<" || comparison === "\u2264" ? nextDown(x) : x;
  };
}

/** `onNumber` takes a finite number, and `onText` the level of any other value that is not missing. */
function createNumberParser(settings, onNumber, onText) {
  const parseLevel = createLevelParser(settings);
  const parseText = settings.number_format ? createFormatParser(settings.number_format) : parsePlainNumber;
  const numericMarkers = settings.missing_values.map(toLevel).filter((level) => NUMBER_PATTERN.test(level));
  const missingNumbers = new Set(numericMarkers.map(Number));
  const hasMarkers = missingNumbers.size > 0;
  return (value) => {
    if (Number.isFinite(value)) return hasMarkers && missingNumbers.has(value) ? null : onNumber(value);
    if (value === Infinity || value === -Infinity) return onText(String(value));
    const level = parseLevel(value);
    if (level === null) return null;
    if (level === INVALID_LEVEL) return onText("");
    const x = parseText(typeof value === "string" ? trimSpace(value) : level);
    if (Number.isFinite(x)) return missingNumbers.has(x) ? null : onNumber(x);
    return MISSING_NUMBER_PATTERN.test(level) ? null : onText(Number.isNaN(x) ? level : String(x));
  };
}

const MONTH_NAMES = "january february march april may june july august september october november december".split(" ");
const OFFSET_PATTERN = "Z|[-+]\\d{2}(?::?\\d{2})?";
const ISO_DATE_PATTERN = new RegExp(
  "^(?<Y>\\d{4})-(?<m>\\d{2})-(?<d>\\d{2})" +
    `(?:[T ](?<H>\\d{2}):(?<M>\\d{2})(?::(?<S>\\d{2})(?:\\.\\d{1,9})?)?(?: ?(?:${OFFSET_PATTERN}))?)?$`,
  "i",
);
const DIRECTIVE_PATTERNS = {
  ...Object.fromEntries([..."mdHIMS"].map((directive) => [directive, "\\d{1,2}"])),
  Y: "\\d{4}",
  y: "\\d{2}",
  b: [...MONTH_NAMES, ...MONTH_NAMES.map((name) => name.slice(0, 3))].join("|"),
  p: "am|pm",
  f: "\\d{1,9}",
  z: OFFSET_PATTERN,
};
const DATE_PARTS = {
  month: { first: 1, count: 12, compute: (date) => date.getUTCMonth() + 1 },
  weekday: { first: 1, count: 7, compute: (date) => date.getUTCDay() || 7 },
  hour: { first: 0, count: 24, compute: (date) => date.getUTCHours() },
};

function compileDateFormat(format) {
  const tokens = trimSpace(format).match(/%.?| +|[^% ]+/gs);
  const isNumeric = (token) => /^%[YymdHIMS]$/.test(token);
  const parts = tokens.map((token, i) => {
    if (token[0] !== "%" || token === "%%") return token[0] === " " ? " +" : escapePattern(token.replace("%%", "%"));
    const directive = token[1] === "B" ? "b" : token[1];
    const pattern = DIRECTIVE_PATTERNS[directive];
    assertSupported(pattern, "a date format", token);
    const isAdjacent = isNumeric(tokens[i - 1]) || isNumeric(tokens[i + 1]);
    return `(?<${directive}>${isAdjacent ? pattern.replace("{1,2}", "{2}") : pattern})`;
  });
  return new RegExp(`^${parts.join("")}$`, "i");
}

/** The parser returns a Date whose UTC fields are the wall clock. A Date cell, which has none, is invalid. */
function createDateParser(settings, format) {
  const parseLevel = createLevelParser(settings);
  const pattern = format && compileDateFormat(format);
  return (value) => {
    const level = parseLevel(value);
    if (level === null || MISSING_NUMBER_PATTERN.test(level)) return null;
    const text = typeof value === "string" ? trimSpace(value) : String(level);
    const fields = (pattern?.exec(text) ?? ISO_DATE_PATTERN.exec(text))?.groups;
    if (!fields) return INVALID_DATE;
    const { Y = 1970, y, m = 1, b, d = 1, H = 0, I, p, M = 0, S = 0 } = fields;
    const year = y ? Number(y) + (y < 69 ? 2000 : 1900) : Number(Y);
    const monthIndex = b ? MONTH_NAMES.findIndex((name) => name.startsWith(b.toLowerCase())) : m - 1;
    const date = new Date(0);
    date.setUTCFullYear(year, monthIndex, d);
    const isValidDay = year > 0 && date.getUTCMonth() === monthIndex && date.getUTCDate() === Number(d);
    if (!isValidDay || H > 23 || M > 59 || S > 59 || (I && (I < 1 || I > 12))) return INVALID_DATE;
    date.setUTCHours(I ? (I % 12) + (/pm/i.test(p) ? 12 : 0) : H);
    return date;
  };
}

const countDays = (date) => Math.floor(date.getTime() / 86_400_000);

function createDateReader(settings, onNumber) {
  const { format, part, since, since_format = format } = settings.date;
  const readEnd = createCellReader(settings, createDateParser(settings, format));
  const readStart = since && createCellReader({ ...settings, column: since }, createDateParser(settings, since_format));
  return (view) => {
    const end = readEnd(view);
    const start = readStart ? readStart(view) : end;
    if (end instanceof InvalidValue || start instanceof InvalidValue) return end instanceof InvalidValue ? end : start;
    if (end === null || start === null) return null;
    const value = onNumber(part ? DATE_PARTS[part].compute(end) : countDays(end) - countDays(start));
    return value instanceof InvalidValue ? new InvalidValue(value.reason, settings.column) : value;
  };
}

function createNumberReader(settings, onNumber, onText = () => INVALID_NUMBER) {
  if (settings.date) return createDateReader(settings, onNumber);
  return createCellReader(settings, createNumberParser(settings, onNumber, onText));
}

const createFiniteReader = (settings) => createNumberReader(settings, (x) => x);
const createCountReader = (settings) => createNumberReader(settings, (x) => (x < 0 ? NEGATIVE_NUMBER : x));
const createLogReader = (settings) =>
  createNumberReader(settings, (x) => (x > 0 ? Math.log(x) : NON_POSITIVE_NUMBER));

function createBooleanReader(settings) {
  const { binarize } = settings;
  if (binarize !== undefined) return createNumberReader(settings, (x) => x > binarize);
  return createNumberReader(
    settings,
    (x) => (x === 1 ? true : x === 0 ? false : INVALID_BOOLEAN),
    (level) => (YES_PATTERN.test(level) ? true : NO_PATTERN.test(level) ? false : INVALID_BOOLEAN),
  );
}

// The reader of a table returns the index of a cell, or UNSEEN_INDEX.

const UNSEEN_INDEX = -1;

function createBinReader(settings) {
  const { first, count } = DATE_PARTS[settings.date?.part] ?? {};
  const edges = Float64Array.from(settings.edges ?? Array.from({ length: count - 1 }, (_, i) => first + i + 1));
  const findBin = (x) => {
    let low = 0; // binary search for the number of edges <= x
    for (let high = edges.length; low < high; ) {
      const middle = (low + high) >>> 1;
      if (edges[middle] <= x) low = middle + 1;
      else high = middle;
    }
    return low;
  };
  const read = createNumberReader(settings, findBin, (text) =>
    INFINITY_PATTERN.test(text) ? findBin(text[0] === "-" ? -Infinity : Infinity) : INVALID_NUMBER,
  );
  return settings.on_missing === "level" ? (view) => read(view) ?? edges.length + 1 : read;
}

/** A value takes the equal level or, failing that, the only level that has the same `foldText`. */
function createLevelIndexReader(settings, levels, otherIndex, missingIndex) {
  const parseLevel = createLevelParser(settings);
  const indices = new Map(levels.map((level, index) => [parseLevel(level), index]));
  indices.delete(null);
  const foldedIndices = new Map();
  for (const [level, index] of indices) {
    const folded = foldText(level);
    foldedIndices.set(folded, foldedIndices.has(folded) ? otherIndex : index);
  }
  return createCellReader(settings, (value) => {
    const level = indices.has(value) ? value : parseLevel(value);
    if (level === null) return settings.on_missing === "level" && missingIndex >= 0 ? missingIndex : null;
    if (level === INVALID_LEVEL) return level;
    const index = indices.get(level) ?? foldedIndices.get(foldText(level)) ?? otherIndex;
    return index === UNSEEN_INDEX && settings.on_unseen === "error" ? UNSEEN_LEVEL : index;
  });
}

function createLevelReader(feature, table) {
  const levels = Object.keys(table).map(toLevel);
  return createLevelIndexReader(feature, levels, UNSEEN_INDEX, levels.indexOf(""));
}

function createPairReader({ axes }, table) {
  const [readFirst, readSecond] = axes.map((axis) => {
    const { levels } = axis;
    return levels ? createLevelIndexReader(axis, levels, levels.length, levels.length + 1) : createBinReader(axis);
  });
  return (view) => {
    const first = readFirst(view);
    const second = readSecond(view);
    if (first instanceof InvalidValue) return first;
    if (second instanceof InvalidValue) return second;
    return first === null || second === null ? null : first * table[0].length + second;
  };
}

// 3. Tokenize text

const INVISIBLE_PATTERN =
  /[\u00ad\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u206f\ufe00-\ufe0f\ufeff\u{1f3fb}-\u{1f3ff}\u{e0001}\u{e0020}-\u{e007f}]/gu;
const EMOJI_PATTERN =
  /[\u{1f1e6}-\u{1f1ff}]{2}|[\u203c\u2049\u2194-\u21aa\u2300-\u23ff\u25a0-\u2775\u2794-\u27bf\u2934\u2935\u2b00-\u2bff\u3030\u303d\u3297\u3299\u{1f000}-\u{1f0ff}\u{1f170}-\u{1faff}]/u;
const SPACE_RUN_PATTERN = /[\t-\r\x1c-\x20\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]+/g;

function appendWordNgrams(tokens, words, maxLength) {
  for (let start = 0; start < words.length; start++) {
    const end = Math.min(start + maxLength, words.length);
    tokens.push(words[start]);
    for (let i = start + 1, ngram = words[start]; i < end; i++) tokens.push((ngram += " " + words[i]));
  }
}

function appendCharacterNgrams(tokens, text, [minLength, maxLength], scope) {
  const segments =
    scope === "text"
      ? [text.replace(SPACE_RUN_PATTERN, (run) => (run.length > 1 ? " " : run))]
      : text.split(SPACE_RUN_PATTERN).flatMap((word) => (word ? [` ${word} `] : []));
  for (const segment of segments) {
    const characters = [...segment];
    if (scope !== "text" && characters.length < minLength) tokens.push(`#${segment}`);
    for (let start = 0; start < characters.length; start++) {
      const end = Math.min(start + maxLength, characters.length);
      for (let i = start, ngram = "#"; i < end; i++) {
        ngram += characters[i];
        if (i - start + 1 >= minLength) tokens.push(ngram);
      }
    }
  }
}

function createTokenReader(feature) {
  const { lowercase, min_length, max_ngram, stop_words, word_rules, words = true, char_ngrams } = feature.tokens;
  assertFrozen(min_length >= 1 && max_ngram >= 1 && stop_words, "the options of `tokens`");
  const parseLevel = createLevelParser(feature);
  const stopWords = new Set(stop_words);
  const word = String.raw`[\p{L}\p{N}_][\p{L}\p{N}\p{M}_]` + `{${Math.min(min_length - 1, 2 ** 30)},}`;
  const wordPattern = new RegExp(word_rules === 2 ? `${EMOJI_PATTERN.source}|${word}` : word, "gu");
  return createCellReader(feature, (value) => {
    const level = parseLevel(value);
    if (typeof level !== "string") return level;
    let text = typeof value === "string" ? value : level;
    text = (word_rules === 2 ? text.replace(INVISIBLE_PATTERN, "") : text).normalize("NFC");
    // Only for these two letters does toLowerCase differ from the simple, per-character case mapping.
    if (lowercase) text = text.replaceAll("\u0130", "i").replaceAll("\u03a3", "\u03c3").toLowerCase();
    const tokens = [];
    if (words) appendWordNgrams(tokens, (text.match(wordPattern) ?? []).filter((w) => !stopWords.has(w)), max_ngram);
    if (char_ngrams) appendCharacterNgrams(tokens, text, char_ngrams, feature.tokens.char_scope);
    return tokens;
  });
}

// 4. Compute each feature's term. An adder adds one value to a Term.

class Term {
  constructor(classCount) {
    this.values = new Float64Array(classCount); // the unweighted log-likelihood, by class
    this.offsetCount = 0; // the multiple of the feature's `offset`
    this.unseenCount = 0;
    this.tokens = null; // if a list, it receives each known token's share of `values` and `offsetCount`
  }

  add(values, factor, offsetCount) {
    addScaled(this.values, values, factor);
    this.offsetCount += offsetCount;
  }
}

function addScaled(target, values, factor) {
  for (let c = 0; c < target.length; c++) target[c] += factor * values[c];
}

const computeLogs = (probabilities) => probabilities.map(Math.log);
const computeComplementLogs = (probabilities) => probabilities.map((p) => Math.log1p(-p));

function createGaussianAdder(feature, { readVector }) {
  const mean = readVector(feature.mean);
  const variance = readVector(feature.variance);
  const logNormalizer = variance.map((v) => -0.5 * (Math.log(2 * Math.PI) + Math.log(v)));
  const scale = variance.map((v) => Math.SQRT1_2 / Math.sqrt(v));
  const floor = feature.min_density ? Math.log(feature.min_density) : null;
  return (x, term) => {
    const { values } = term;
    for (let c = 0; c < values.length; c++) {
      const z = (x - mean[c]) * scale[c];
      values[c] = logNormalizer[c] - z * z;
    }
    if (floor !== null) for (let c = 0; c < values.length; c++) values[c] = Math.max(values[c], floor);
    term.offsetCount++;
  };
}

const LANCZOS_COEFFICIENTS = [
  ...[0.99999999999980993, 676.5203681218851, -1259.1392167224028, 771.32342877765313, -176.61502916214059],
  ...[12.507343278686905, -0.13857109526572012, 9.9843695780195716e-6, 1.5056327351493116e-7],
];

/** Return log(x!) by the Lanczos approximation. */
function computeLogFactorial(x) {
  const series = LANCZOS_COEFFICIENTS.reduce((sum, coefficient, i) => sum + coefficient / (x + i));
  return 0.5 * Math.log(2 * Math.PI) + (x + 0.5) * Math.log(x + 7.5) - (x + 7.5) + Math.log(series);
}

function createPoissonAdder(feature, { readVector }) {
  const rate = readVector(feature.rate);
  const logRate = computeLogs(rate);
  const floor = feature.min_density ? Math.log(feature.min_density) : null;
  return (x, term) => {
    const logFactorial = floor === null ? 0 : computeLogFactorial(x); // it cancels unless there is a floor
    for (let c = 0; c < rate.length; c++) {
      const logDensity = (x > 0 ? x * logRate[c] : 0) - rate[c] - logFactorial;
      term.values[c] += floor === null || logDensity > floor ? logDensity : floor;
    }
    term.offsetCount++;
  };
}

function createTableAdder(feature, { table, readScores }) {
  const rows = (feature.axes ? table.flat() : Object.values(table)).map(readScores);
  return (index, term) => (index === UNSEEN_INDEX ? term.unseenCount++ : term.add(rows[index], 1, 1));
}

function createBernoulliAdder(feature, { readColumnVector }, column) {
  const probabilities = readColumnVector(column);
  const logsIfTrue = computeLogs(probabilities);
  const logsIfFalse = computeComplementLogs(probabilities);
  return (isTrue, term) => term.add(isTrue ? logsIfTrue : logsIfFalse, 1, 1);
}

function createMultinomialAdder(feature, { readColumnVector }, column) {
  const logProbabilities = computeLogs(readColumnVector(column));
  const sign = feature.complement ? -1 : 1;
  return (x, term) => {
    if (x > 0) term.add(logProbabilities, sign * x, x);
  };
}

/** Return a function from an entry of a dense or a sparse token table to its probabilities. */
function createTokenRowReader(feature, { classes, readNumbers }) {
  if (!feature.counts) return readNumbers;
  const [smoothing, total] = [readNumbers(feature.smoothing), readNumbers(feature.total)];
  const classIndices = new Map(classes.map((label, c) => [String(label), c]));
  return (entry) => {
    const counts = Array.isArray(entry) ? readNumbers(entry) : new Float64Array(classes.length);
    if (!Array.isArray(entry)) for (const key of Object.keys(entry)) counts[classIndices.get(key)] = entry[key];
    const sum = feature.complement ? counts.reduce((a, b) => a + b) : 0;
    for (let c = 0; c < counts.length; c++) {
      counts[c] = ((feature.complement ? sum - counts[c] : counts[c]) + smoothing[c]) / total[c];
    }
    return counts;
  };
}

/** Return a function from tokens to the count of each known token's row. A row is built on first use. */
function createTokenCounter(table, buildValues) {
  const rows = new Map(Object.entries(table).map(([token, entry]) => [token, { token, entry, values: null }]));
  return (tokens, isBinary) => {
    const countsByRow = new Map();
    for (const token of tokens) {
      const row = rows.get(token);
      if (!row) continue;
      row.values ??= buildValues(row.entry);
      countsByRow.set(row, isBinary ? 1 : (countsByRow.get(row) ?? 0) + 1);
    }
    return countsByRow;
  };
}

function createTokenCountAdder(feature, parameters) {
  const readRow = createTokenRowReader(feature, parameters);
  const countTokens = createTokenCounter(parameters.table, (entry) => computeLogs(readRow(entry)));
  const sign = feature.complement ? -1 : 1;
  const { binary, normalize_length } = feature.tokens;
  return (tokens, term) => {
    const countsByRow = countTokens(tokens, binary);
    let totalCount = 0;
    for (const count of countsByRow.values()) totalCount += count;
    const scale = normalize_length ? 1 / Math.sqrt(totalCount) : 1;
    if (!totalCount) term.unseenCount++;
    countsByRow.forEach((count, { token, values }) => {
      term.add(values, sign * count * scale, count * scale);
      term.tokens?.push({ token, values: values.map((log) => sign * count * scale * log), offsetCount: count * scale });
    });
  };
}

// The term starts from that of a text with no tokens, and adds the log-odds of each token present.
// A token with p = 1 would make that baseline -Infinity, so it is stored in `requiredTokens`.
function createTokenPresenceAdder(feature, parameters) {
  const readRow = createTokenRowReader(feature, parameters);
  const computeLogIfAbsent = (p) => (p === 1 ? 0 : Math.log1p(-p));
  const countTokens = createTokenCounter(parameters.table, (entry) =>
    readRow(entry).map((p) => Math.log(p) - computeLogIfAbsent(p)),
  );
  const baseline = new Float64Array(parameters.classes.length);
  const requiredTokens = [];
  for (const [token, entry] of Object.entries(parameters.table)) {
    const probabilities = readRow(entry);
    for (let c = 0; c < baseline.length; c++) baseline[c] += computeLogIfAbsent(probabilities[c]);
    if (probabilities.includes(1)) requiredTokens.push([token, probabilities.map((p) => (p === 1 ? -Infinity : 0))]);
  }
  return (tokens, term) => {
    const countsByRow = countTokens(tokens, true);
    if (!countsByRow.size) term.unseenCount++;
    term.add(baseline, 1, 1);
    for (const { token, values } of countsByRow.keys()) {
      term.add(values, 1, 0);
      term.tokens?.push({ token, values, offsetCount: 0 });
    }
    const presentTokens = requiredTokens.length && new Set(tokens);
    for (const [token, penalty] of requiredTokens) if (!presentTokens.has(token)) term.add(penalty, 1, 0);
  };
}

const NUMBER_KEYS = ["column", "number_format", "date"];
const VECTOR_KEYS = ["column", "columns", "number_format", "probability"];
const TEXT_KEYS = ["column", "tokens", "probability", "counts", "smoothing", "total"];

// For each variant of a feature: its reader, its adder, and the keys that they support.
const FEATURE_HANDLERS = new Map(
  [
    ["gaussian", createFiniteReader, createGaussianAdder, [...NUMBER_KEYS, "mean", "variance", "min_density"]],
    ["lognormal", createLogReader, createGaussianAdder, [...NUMBER_KEYS, "mean", "variance", "min_density"]],
    ["poisson", createCountReader, createPoissonAdder, [...NUMBER_KEYS, "rate", "min_density"]],
    ["categorical", createLevelReader, createTableAdder, ["column", "probability", "scores", "on_unseen"]],
    ["categorical edges", createBinReader, createTableAdder, [...NUMBER_KEYS, "probability", "scores", "edges"]],
    ["pair", createPairReader, createTableAdder, ["axes", "scores"]],
    ["bernoulli", createBooleanReader, createBernoulliAdder, [...VECTOR_KEYS, "binarize"]],
    ["multinomial", createCountReader, createMultinomialAdder, [...VECTOR_KEYS, "complement"]],
    ["bernoulli tokens", createTokenReader, createTokenPresenceAdder, TEXT_KEYS],
    ["multinomial tokens", createTokenReader, createTokenCountAdder, [...TEXT_KEYS, "complement"]],
  ].map(([variant, createReader, createAdder, keys]) => [variant, { createReader, createAdder, keys }]),
);

// 5. Sum the scores

function createScorer(logPrior, features, columns, buildResult) {
  const view = new RecordView(columns);
  const term = new Term(logPrior.length);
  const scores = new Float64Array(logPrior.length);
  const createZeros = () => Array(logPrior.length).fill(0);

  /** Write the feature's term for the open record to `term`. Return an InvalidValue, or null. */
  function computeTerm(feature) {
    const { values } = term;
    for (let c = 0; c < values.length; c++) values[c] = 0;
    term.offsetCount = term.unseenCount = 0;
    for (let i = 0; i < feature.inputs.length; i++) {
      const value = feature.inputs[i].read(view);
      if (value instanceof InvalidValue) return value;
      if (value !== null) feature.inputs[i].add(value, term);
    }
    return null;
  }

  /** Add the weighted `values` and the offset to `target`, omitting values that are finite and all equal. */
  function addContribution(target, feature, { values, offsetCount }) {
    let isDiscriminative = !Number.isFinite(values[0]);
    for (let c = 1; c < values.length && !isDiscriminative; c++) isDiscriminative = values[c] !== values[0];
    if (isDiscriminative && feature.weight > 0 && !feature.isUniform) addScaled(target, values, feature.weight);
    if (feature.offset) addScaled(target, feature.offset, offsetCount);
    return target;
  }

  /** A string, an array or a promise has none of the columns, and would be scored as all missing. */
  function validateRecord(record) {
    const isArray = Array.isArray(record) || ArrayBuffer.isView(record);
    if (record && typeof record === "object" && !isArray && !(record instanceof Promise)) return;
    const names = columns.slice(0, 8).map((column) => JSON.stringify(column));
    const keys = names.join(", ") + (columns.length > names.length ? ", ..." : "");
    throw new TypeError(`A record is one object or Map, with the model's columns as keys: ${keys}`);
  }

  function predict(record) {
    validateRecord(record);
    view.open(record);
    term.tokens = null;
    let unseenCount = 0;
    for (let c = 0; c < scores.length; c++) scores[c] = logPrior[c];
    for (const feature of features) {
      if (computeTerm(feature)) return null;
      unseenCount += term.unseenCount;
      addContribution(scores, feature, term);
    }
    return buildResult(scores, unseenCount);
  }

  function explain(record) {
    validateRecord(record);
    view.open(record);
    return features.map((feature) => {
      term.tokens = [];
      const error = computeTerm(feature);
      const computeScores = (part) => (error ? createZeros() : addContribution(createZeros(), feature, part));
      return {
        feature: feature.name,
        scores: computeScores(term),
        tokens: term.tokens.map((part) => ({ token: part.token, scores: computeScores(part) })),
        unseen: term.unseenCount > 0,
        problem: error && { column: error.column, reason: error.reason },
      };
    });
  }

  return { predict, explain };
}

// 6. Predict

const TIE_TOLERANCE = 1e-12;

function createResultBuilder(classes, thresholds = {}) {
  const classKeys = classes.map(String);
  const thresholdsByKey = new Map(Object.entries(thresholds));
  const classThresholds = classKeys.map((key) =>
    typeof thresholds === "number" ? thresholds : thresholdsByKey.get(key),
  );
  // Copying this object defines each class as an own property, even __proto__.
  const probabilityTemplate = Object.fromEntries(classKeys.map((key) => [key, 0.5]));
  const posterior = new Float64Array(classes.length);
  const hasNoThreshold = (c) => classThresholds[c] === undefined;
  const meetsThreshold = (c) => !hasNoThreshold(c) && posterior[c] >= classThresholds[c] - TIE_TOLERANCE;

  /** Return the first candidate whose score ties with the maximum, or null if none is possible. */
  function selectClass(scores, isCandidate) {
    let maxScore = -Infinity;
    for (let c = 0; c < scores.length; c++) if (isCandidate(c) && scores[c] > maxScore) maxScore = scores[c];
    if (maxScore === -Infinity) return null;
    let c = 0;
    while (!(isCandidate(c) && scores[c] >= maxScore - TIE_TOLERANCE)) c++;
    return classes[c];
  }

  return (scores, unseen) => {
    let maxScore = -Infinity;
    for (let c = 0; c < scores.length; c++) maxScore = Math.max(maxScore, scores[c]);
    if (!Number.isFinite(maxScore)) return null;
    let total = 0; // softmax
    for (let c = 0; c < scores.length; c++) total += posterior[c] = Math.exp(scores[c] - maxScore);
    const probabilities = { ...probabilityTemplate };
    for (let c = 0; c < scores.length; c++) probabilities[classKeys[c]] = posterior[c] /= total;
    const prediction = selectClass(scores, meetsThreshold) ?? selectClass(scores, hasNoThreshold);
    return { prediction, probabilities, unseen };
  };
}
