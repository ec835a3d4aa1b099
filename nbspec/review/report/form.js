
// The form. `classes`, `predict` and `explain` come from the model's module, which precedes this code.
{
  const MAX_ROWS = 5;
  const form = document.querySelector("form");
  const controls = new Map(
    [...form.querySelectorAll("[data-column]")].map((control) => [JSON.parse(control.dataset.column), control]),
  );

  const createElement = (name, className, ...content) => {
    const element = Object.assign(document.createElement(name), { className });
    element.append(...content);
    return element;
  };
  const getColorClass = (name) => `nb-c${classes.indexOf(name) % 10}`;
  const renderLabel = (name) => createElement("span", `nb-class ${getColorClass(name)}`, name);
  const formatPercent = (p) =>
    p > 0 && p < 0.001 ? "<0.1%" : p > 0.999 ? ">99.9%" : `${(100 * p).toFixed(1)}%`;

  const renderBarRow = (title, name, fraction, valueText) => {
    const fill = createElement("i", "");
    fill.style.width = `${100 * fraction}%`;
    return [title, createElement("span", `nb-bar ${getColorClass(name)}`, fill), createElement("span", "nb-figure", valueText)];
  };

  const splitByToken = (term) =>
    term.tokens?.length ? term.tokens.map(({ token, scores }) => ({ feature: `${term.feature}: ${token}`, scores })) : [term];

  /** Renders the largest log-odds contributions between two classes, as odds ratios. */
  const renderContributions = (terms, first, second) => {
    const [a, b] = [first, second].map((name) => classes.indexOf(name));
    const contributions = terms
      .flatMap(splitByToken)
      .map(({ feature, scores }) => ({ feature, magnitude: Math.abs(scores[a] - scores[b]), favorsFirst: scores[a] > scores[b] }))
      .filter(({ magnitude }) => magnitude > 0.01)
      .sort((x, y) => y.magnitude - x.magnitude)
      .slice(0, MAX_ROWS);
    const rows = contributions.flatMap(({ feature, magnitude, favorsFirst }) => {
      const factor = magnitude > 13.8 ? "decisive" : `${Math.exp(magnitude).toLocaleString("en", { maximumSignificantDigits: 3 })}×`;
      const name = createElement("span", "nb-name", feature, createElement("small", "", ` for ${favorsFirst ? first : second}`));
      return renderBarRow(name, favorsFirst ? first : second, Math.min(magnitude, 14) / Math.min(contributions[0].magnitude, 14), factor);
    });
    if (!rows.length) return [];
    return [createElement("p", "nb-note", `Contributions to the odds of ${first} against ${second}`), createElement("div", "nb-odds", ...rows)];
  };

  const renderResult = (result, terms) => {
    if (!result) {
      const problems = terms.filter((term) => term.problem).slice(0, MAX_ROWS);
      const reasons = problems.map(({ problem }) => `${problem.column} ${problem.reason}.`);
      return [createElement("p", "nb-prediction nb-invalid", reasons.join(" ") || "No class is possible for this row.")];
    }
    const { prediction, probabilities: p } = result;
    const order = [...classes].sort((a, b) => p[b] - p[a]);
    const heading = prediction === null ? ["No prediction: no class reaches its threshold"] : ["Predicts ", renderLabel(prediction)];
    const unseen = terms.filter((term) => term.unseen).map((term) => term.feature);
    const first = prediction ?? order[0];
    return [
      createElement("p", "nb-prediction", ...heading),
      createElement("div", "nb-odds", ...order.slice(0, MAX_ROWS).flatMap((name) => renderBarRow(renderLabel(name), name, p[name], formatPercent(p[name])))),
      ...renderContributions(terms, first, order.find((name) => name !== first)),
      unseen.length ? createElement("p", "nb-note", `Unseen, as no level or token is known: ${unseen.join(", ")}`) : "",
    ];
  };

  const updateResult = () => {
    const record = new Map([...controls].map(([column, control]) => [column, control.value]));
    const terms = explain(record);
    const invalidColumns = new Set(terms.map((term) => term.problem?.column));
    controls.forEach((control, column) => control.setAttribute("aria-invalid", invalidColumns.has(column)));
    document.getElementById("result").replaceChildren(...renderResult(predict(record), terms));
  };

  const fillForm = (button) => {
    const row = new Map(JSON.parse(button.dataset.row));
    controls.forEach((control, column) => {
      const value = row.get(column) ?? "";
      if (control.options && ![...control.options].some((option) => option.value === value)) {
        control.add(new Option(value, value));
      }
      control.value = value;
    });
    updateResult();
  };

  form.addEventListener("input", updateResult);
  form.addEventListener("submit", (event) => event.preventDefault());
  for (const button of form.querySelectorAll("button")) button.addEventListener("click", () => fillForm(button));
  fillForm(form.querySelector("button"));
}
