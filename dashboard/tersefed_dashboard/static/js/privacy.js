// How a run was protected, and what a site's owner has said.

import * as format from "./format.js";

const short = (value) => String(Number(value.toPrecision(3)));

/** A few words on a run's masks and noise. A record from before masks has none. */
export function protection({ privacy }) {
  if (!privacy) return null;
  const noise = privacy.epsilon != null && `ε = ${short(privacy.epsilon)}`;
  const masks = privacy.secure_aggregation
    ? `masked among ${format.plural(privacy.sites, "site")}`
    : "not masked";
  return noise ? `${masks}, ${noise}` : masks;
}

/** Whether the coordinator saw more than sums, so that the run's page must say what. */
export const hasCaveat = ({ privacy }) =>
  Boolean(privacy) && (!privacy.secure_aggregation || privacy.exceptions);

/** The tiles of a run's page. */
export function privacyTiles({ privacy }) {
  if (!privacy) return [];
  const { secure_aggregation: masked, sites, fewest_in_a_sum: fewest, epsilon, delta } = privacy;
  const among = fewest < sites ? `at least ${format.count(fewest)} in each sum` : "only sums seen";
  return [
    masked
      ? ["Masked among", format.plural(sites, "site"), hasCaveat({ privacy }) ? "see below" : among]
      : ["Masks", "Not masked", "a site's own figures were seen"],
    epsilon != null && ["Privacy", `ε = ${short(epsilon)}`, delta && `δ = ${format.power(delta)}`],
  ];
}

export const budgetLeft = ({ epsilon_left: left, max_epsilon: most }) =>
  left != null && `ε ${short(left)} of ${short(most)} left`;

export const budgetTile = ({ epsilon_left: left, max_epsilon: most }) =>
  left != null && ["Privacy budget left", `ε = ${short(left)}`, `of ${short(most)}`];

export const toApprove = ({ to_approve: runs }) =>
  runs?.length > 0 &&
  runs
    .slice(0, 5)
    .map((run) => `#${run}`)
    .join(", ") + (runs.length > 5 ? ` and ${runs.length - 5} more` : "");
