// A websocket that reconnects. The server opens each connection with a snapshot, so nothing is missed.

const DELETED = 4404;
const SILENCE_MS = 6000; // The server sends a message every second, so a longer silence is a dead connection.

export function connect(path, { onMessage, onConnected }, failures = 0) {
  const socket = new WebSocket(`${location.protocol === "https:" ? "wss" : "ws"}://${location.host}${path}`);
  let watchdog = setTimeout(retry, 5 * SILENCE_MS); // A busy server may be slow to accept.

  function retry() {
    clearTimeout(watchdog);
    socket.onmessage = socket.onclose = null;
    socket.close();
    onConnected(false);
    setTimeout(() => connect(path, { onMessage, onConnected }, failures + 1), Math.min(3000, 200 * 2 ** failures));
  }

  socket.onmessage = (event) => {
    clearTimeout(watchdog);
    watchdog = setTimeout(retry, SILENCE_MS);
    failures = 0;
    onConnected(true);
    onMessage(JSON.parse(event.data));
  };
  socket.onclose = (event) => (event.code === DELETED ? location.reload() : retry());
}
