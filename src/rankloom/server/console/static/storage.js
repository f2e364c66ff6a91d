// What a tab keeps over a reload.

/** Where the browser blocks storage or it is full, nothing is kept, rather than something stale. */
export function kept(name) {
  const place = `rankloom ${location.pathname} ${name}`;
  return {
    read() {
      try {
        return JSON.parse(sessionStorage.getItem(place));
      } catch {
        return null;
      }
    },
    write(value) {
      try {
        sessionStorage.removeItem(place);
        sessionStorage.setItem(place, JSON.stringify(value));
      } catch {}
    },
  };
}
