// The dialog that asks for the admin key.

import { access, describeEngine, hasKey, setKey } from "./api.js";
import { $, busy, showError } from "./dom.js";

export function askForKey(error) {
  showError($("key-error"), error);
  $("forget-key").hidden = !hasKey();
  if (!$("key-dialog").open) $("key-dialog").showModal();
  $("key").select();
}

function explained(error) {
  if (!error.needsKey) return error;
  return new Error(error.status === 403 ? "That is the public key. The console needs the admin key." : "That key is wrong.");
}

access.addEventListener("refused", ({ detail: error }) => {
  const wasGiven = hasKey();
  setKey(null);
  if (wasGiven || !$("key-dialog").open) askForKey(wasGiven && explained(error));
});
$("key-form").onsubmit = (event) => {
  event.preventDefault();
  const candidate = $("key").value.trim();
  // It is tried first, so that a slip does not cost a key that works.
  busy($("unlock"), "Checking…", $("key-error"), async () => {
    await describeEngine({ candidate }).catch((error) => Promise.reject(explained(error)));
    setKey(candidate);
    $("key-dialog").close();
    access.dispatchEvent(new Event("unlocked"));
  });
};
$("key-dialog").onclose = () => ($("key").value = "");
$("close-key").onclick = () => $("key-dialog").close();
$("change-key").onclick = () => askForKey();
$("forget-key").onclick = () => {
  setKey(null);
  location.reload();
};
