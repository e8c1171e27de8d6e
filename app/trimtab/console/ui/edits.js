// Asks before a view is left with edits that are not saved.

import { ask } from "./dialogs.js";
import { hint } from "./widgets.js";

let open = null;

/** Until `signal` ends, leaving needs consent while `isEdited` holds. `discard` drops the edits. */
export function guardEdits(signal, isEdited, discard) {
  open = { signal, isEdited, discard };
}

const isEdited = () => open && !open.signal.aborted && open.isEdited();

/** For a change of address, which is taken back while the question is open. */
export function mayLeave({ oldURL, newURL }) {
  if (!isEdited()) return true;
  history.replaceState(null, "", oldURL);
  const act = async () => {
    open.discard();
    open = null;
    location.href = newURL;
  };
  const choices = [{ label: "Discard them", act, className: "danger" }];
  ask("Leave without saving?", hint("Your changes are not saved."), choices, "Stay");
  return false;
}
