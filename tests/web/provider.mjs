// An OpenID Connect provider on loopback. Its one argument is JSON: the `clients`, and each
// person's `groups`. It prints its issuer once it listens, and ends when its input does.

import { once } from "node:events";
import { createServer } from "node:http";
import Provider from "../../target/web/node_modules/oidc-provider/lib/index.js";

const { clients, groups } = JSON.parse(process.argv[2]);
const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;

// Providers differ in where they give the groups, so here that differs from person to person.
function claimsOf(name, place) {
  const placeOfGroups = name === "sam" ? "id_token" : "userinfo";
  const claims = { sub: name, preferred_username: name };
  return place === placeOfGroups ? { ...claims, groups: groups[name] } : claims;
}

const provider = new Provider(issuer, {
  clients,
  claims: { openid: ["sub"], profile: ["preferred_username"], groups: ["groups"] },
  conformIdTokenClaims: false,
  cookies: { keys: ["only for tests"] },
  pkce: { required: () => true },
  findAccount: (_context, name) => ({
    accountId: name,
    claims: (place) => claimsOf(name, place),
  }),
});

// The provider's own pages ask for a font from the internet, and a test must stay on loopback.
provider.use(async (context, next) => {
  await next();
  context.set("Content-Security-Policy", "default-src 'self' 'unsafe-inline'");
});

server.on("request", provider.callback());
process.stdin.on("end", () => process.exit()).resume();
console.log(`issuer ${issuer}`);
