// A fit in a sentence, and its scores as the columns of a table.
import * as format from "./format.js";

function describeLayers({ hidden, activation, layers }) {
  if (layers) return `a network of ${layers.length} layers`;
  return hidden.length ? `${activation} layers of ${hidden.join(", ")}` : "a linear model";
}

export function summary(fit) {
  const { likelihood, dynamics } = fit.model;
  const layers = describeLayers(fit.model);
  const states = fit.targets.length + dynamics?.latent_states;
  const tolerance = dynamics?.abstol ? ` to abstol ${dynamics.abstol} and reltol ${dynamics.reltol}` : "";
  const network = dynamics ? `a ${states}-state neural ODE (${dynamics.solver}${tolerance}, ${layers})` : layers;
  const groups = fit.by ? `by a fit for each ${fit.by}, the largest ` : "";
  return (
    `Predicts ${fit.targets.join(", ")} from ${format.count(fit.rows)} rows, ${groups}with ${network} and ` +
    `a ${likelihood.dist ?? likelihood} likelihood. ${format.count(fit.chains * fit.draws)} ` +
    `draws by ${fit.method} on ${fit.device}.`
  );
}

/** The columns that suit one target's `scores`. */
export function scoreColumns(scores) {
  const at90 = (row) => row.intervals.find((interval) => interval.level === 0.9);
  const ofClasses = [
    { title: "Accuracy", cell: (row) => format.percent(row.accuracy) },
    { title: "Brier score", cell: (row) => format.number(row.brier) },
    ...("auc" in scores ? [{ title: "AUC", cell: (row) => format.number(row.auc), wideOnly: true }] : []),
  ];
  const ofValues = [
    { title: "RMSE", cell: (row) => format.number(row.rmse) },
    ...("bias" in scores ? [{ title: "Bias", cell: (row) => format.number(row.bias), wideOnly: true }] : []),
  ];
  const ofCensored = [{ title: "Concordance", cell: (row) => format.number(row.concordance) }];
  const ofNumbers = [
    ...("concordance" in scores ? ofCensored : ofValues),
    { title: "Inside its 90% interval", cell: (row) => format.percent(at90(row).coverage) },
    { title: "Interval's width", cell: (row) => format.number(at90(row).width), wideOnly: true },
  ];

  return [
    ...("accuracy" in scores ? ofClasses : ofNumbers),
    { title: "Log density", cell: (row) => format.number(row.mean_log_density) },
  ];
}
