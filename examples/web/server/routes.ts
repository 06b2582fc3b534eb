import { serveStatic } from "@hono/node-server/serve-static"
import type { Runtime } from "evabus"
import { Hono } from "hono"
import { bodyLimit } from "hono/body-limit"
import { deleteCookie, setCookie } from "hono/cookie"
import { csrf } from "hono/csrf"
import { HTTPException } from "hono/http-exception"
import { z } from "zod"
import { EVA_PATH, type Item, PRICES } from "../shared.ts"
import { type Accounts, COOKIE, SIGN_IN_SECONDS } from "./accounts.ts"
import type { Shop } from "./shop.ts"

const SignIn = z.object({
  name: z.string().regex(/^[a-z0-9]{1,32}$/u, "A name has up to 32 small letters and digits."),
  password: z.string().min(8, "A password has at least 8 characters."),
})
// The keys of a constant are just those of its type.
const NewOrder = z.object({ item: z.enum(Object.keys(PRICES) as Array<Item>) })

const bodyOf = async <Body>(request: Request, schema: z.ZodType<Body>): Promise<Body> => {
  const { data, error } = schema.safeParse(await request.json().catch(() => undefined))
  if (error) throw new HTTPException(400, { message: error.issues[0]!.message })
  return data
}

interface Parts {
  readonly eva: Pick<Runtime, "fetch" | "as">
  readonly accounts: Accounts
  readonly shop: Shop
  /** The folder with the built page. */
  readonly assets: string
}

export const makeRoutes = ({ eva, accounts, shop, assets }: Parts): Hono => {
  const userOf = (request: Request): NonNullable<ReturnType<Accounts["userOf"]>> => {
    const user = accounts.userOf(request)
    if (!user) throw new HTTPException(401, { message: "Sign in first." })
    return user
  }

  return (
    new Hono()
      // evabus checks the origin, the user and the size of these requests itself.
      .all(`${EVA_PATH}/*`, ({ req }) => eva.fetch(req.raw))
      .use("/api/*", csrf(), bodyLimit({ maxSize: 4096 }))
      .post("/api/sign-in", async (context) => {
        const { name, password } = await bodyOf(context.req.raw, SignIn)
        const secret = await accounts.signIn(name, password)
        if (!secret) throw new HTTPException(401, { message: "That name has another password." })
        const secure = context.req.header("origin")?.startsWith("https:") === true
        setCookie(context, COOKIE, secret, { httpOnly: true, sameSite: "Lax", secure, maxAge: SIGN_IN_SECONDS })
        return context.json({})
      })
      .post("/api/sign-out", (context) => {
        accounts.signOut(context.req.raw)
        deleteCookie(context, COOKIE)
        return context.json({})
      })
      .get("/api/home", async (context) => {
        const user = accounts.userOf(context.req.raw)
        if (!user) return context.json(null)
        // As the user, so this finds the chat that they last had on any device, and never another's.
        const { items } = await eva.as(user).sessions.list({ agent: "support", limit: 1 })
        return context.json({ name: user.name, orders: shop.list(user.id), lastChat: items[0]?.chat })
      })
      .post("/api/orders", async (context) => {
        const { id } = userOf(context.req.raw)
        return context.json(shop.place(id, (await bodyOf(context.req.raw, NewOrder)).item), 201)
      })
      .get("*", serveStatic({ root: assets }))
  )
}
