/** A class, of the type that the spec gives it. */
export type Label = string | number | boolean;

/** A cell. Text is read as in a data file. Null, undefined, NaN and "" are missing. */
export type Value = string | number | bigint | boolean | null | undefined;

/** One record, as an object or a Map from column name to Value. Other keys are ignored. */
export type Row = object;

export interface Result<C extends Label = Label> {
  /** Null if no class reaches its threshold. */
  prediction: C | null;
  /** By the text of each class. Get their order from `classes`. */
  probabilities: Record<`${C}`, number>;
  /** The number of features with an unseen level, or with a text that has no known token. */
  unseen: number;
}

export interface Contribution {
  feature: string;
  /** What the feature adds to each class's score, up to a constant that all classes share. */
  scores: number[];
  /** For a text feature, the part of `scores` that is due to each known token. Otherwise empty. */
  tokens: { token: string; scores: number[] }[];
  unseen: boolean;
  /** Why the feature makes the row invalid, if it does. */
  problem: { column: string; reason: string } | null;
}

export interface Model<C extends Label = Label> {
  readonly classes: readonly C[];
  /** The columns that the model reads. */
  readonly columns: readonly string[];
  /** Score a record. Null means that it is invalid. */
  readonly predict: (record: Row) => Result<C> | null;
  /** Each feature's contribution to the record's scores. */
  readonly explain: (record: Row) => Contribution[];
}

/** Create a model from parsed frozen JSON. Throws if the spec is not frozen, or has an unsupported key. */
export function load<C extends Label = Label>(spec: unknown): Model<C>;
