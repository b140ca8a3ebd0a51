# Model-written cases. A schema is given by example: `name!` is required, and a value is `type` or `type | description`.
# `expect` is what the vendor's new version must receive and the app must print; `asks` marks a case for a person.
- name: requests, a renamed field
  file: app.py
  request: [{ amount!: integer, source!: string }, { amount!: integer, payment_method!: string }]
  expect: { sends: { amount: 5, payment_method: tok } }
  code: |
    import os, requests
    BASE = os.environ["API"]
    requests.post(f"{BASE}/v1/charges", json={"amount": 5, "source": "tok"})
- name: requests, a session and a payload that grows
  file: app.py
  request: [{ amount!: integer, note: string, zip: string }, { amount!: integer, memo: string, billing: { zip: string } }]
  expect: { sends: { amount: 5, memo: hi, billing: { zip: "1" } } }
  code: |
    import os, requests
    class Client:
        def __init__(self):
            self.base = os.environ["API"] + "/v1"
            self.session = requests.Session()
        def charge(self, amount, note=None):
            payload = {
                'amount': amount,  # whole units
                'zip': '1',
            }
            if note:
                payload['note'] = note
            return self.session.post(self.base + '/charges', json=payload)
    Client().charge(5, "hi")
- name: requests, two fields nested into one object
  file: app.py
  request: [{ amount!: integer, currency!: string, id: string }, { amount!: { value!: integer, currency!: string }, id: string }]
  expect: { sends: { amount: { value: 5, currency: usd }, id: a } }
  code: |
    import os, requests
    def body(amount):
        return {
            "currency": "usd",
            "amount": amount,
            "id": "a",
        }
    requests.post("{}/v1/charges".format(os.environ["API"]), json=body(5))
- name: requests, a form and a team's wrapper
  file: app.py
  request: [{ To!: string, Body!: string }, { to!: string, body!: string }]
  expect: { sends: { to: "1", body: b } }
  code: |
    import os, requests
    def _call(method, path, data=None):
        return requests.request(method, os.environ["API"] + path, data=data).json()
    _call("POST", "/v1/charges", dict(To="1", Body="b"))
- name: requests, a query parameter
  file: app.py
  method: get
  query: [{ limit: integer, customer: string }, { page_size: integer, customer: string }]
  expect: { sends: { page_size: "3", customer: c } }
  code: |
    import os, requests
    requests.get(os.environ["API"] + "/v1/charges", params={"limit": 3, "customer": "c"})
- name: requests, a response field moved, read by a caller
  file: app.py
  method: get
  path: /v1/charges/{id}
  response: [{ id: string, email: string }, { id: string, customer: { email: string } }]
  expect: { reply: { id: a, customer: { email: e } }, prints: e e }
  code: |
    import os, requests
    def charge(id):
        response = requests.get(f"{os.environ['API']}/v1/charges/{id}")
        response.raise_for_status()
        return response.json()
    found = charge("a")
    other = {"email": "unrelated"}
    print(found["email"], found.get("email", other["email"]))
- name: httpx, a retyped field
  file: app.py
  request: [{ order_id!: integer, tag: string }, { order_id!: string, tags: [string] }]
  expect: { sends: { order_id: "7" } }
  code: |
    import os, httpx
    with httpx.Client(base_url=os.environ["API"] + "/v1") as client:
        order = 7
        client.post("/charges", json={"order_id": order})
- name: httpx, async, items of a list renamed on both sides
  file: app.py
  request: [{ items: [{ sku: string, qty: integer }] }, { items: [{ sku: string, quantity: integer }] }]
  response: [{ lines: [{ total: integer }] }, { lines: [{ line_total: integer }] }]
  expect: { sends: { items: [{ sku: a, quantity: 1 }] }, reply: { lines: [{ line_total: 2 }, { line_total: 3 }] }, prints: "5" }
  code: |
    import asyncio, os, httpx
    async def order(skus):
        async with httpx.AsyncClient() as client:
            reply = await client.post(f"{os.environ['API']}/v1/charges", json={"items": [{"sku": s, "qty": 1} for s in skus]})
        return sum(line["total"] for line in reply.json()["lines"])
    print(asyncio.run(order(["a"])))
- name: urllib, a stated change of unit
  file: app.py
  request: [{ amount!: number | Price in dollars }, { amount_cents!: integer | Price in cents }]
  expect: { sends: { amount_cents: 1999 } }
  code: |
    import json, os, urllib.request
    def charge(price):
        data = json.dumps({"amount": price}).encode()
        headers = {"content-type": "application/json"}
        urllib.request.urlopen(urllib.request.Request(os.environ["API"] + "/v1/charges", data=data, headers=headers))
    charge(19.99)
- name: urllib, a retyped response field
  file: app.py
  method: get
  response: [{ balance: integer }, { balance: string }]
  expect: { reply: { balance: "41" }, prints: "42" }
  code: |
    import json, os
    from urllib.request import urlopen
    with urlopen(os.environ["API"] + "/v1/charges") as reply:
        account = json.load(reply)
    print(account["balance"] + 1)
- name: requests, no old document
  file: app.py
  infer: true
  request: [{}, { amount!: integer, customer_id!: string, note: string }]
  expect: { sends: { amount: 5, customer_id: c } }
  code: |
    import os, requests
    def pay(customer):
        requests.post(os.environ["API"] + "/v1/charges", json={"amount": 5, "customerId": customer})
    pay("c")
- name: fetch, shorthand properties
  file: app.mjs
  request: [{ name!: string, email!: string }, { full_name!: string, contact!: { email!: string } }]
  expect: { sends: { full_name: n, contact: { email: e } } }
  code: |
    const [name, email] = ["n", "e"];
    await fetch(`${process.env.API}/v1/charges`, { method: "POST", body: JSON.stringify({ name, email }) });
- name: fetch, a promise chain and destructuring
  file: app.mjs
  method: get
  response: [{ id: string, status: string, fee: integer }, { id: string, state: string, costs: { fee: integer } }]
  expect: { reply: { id: a, state: paid, costs: { fee: 2 } }, prints: a paid 2 }
  code: |
    fetch(process.env.API + "/v1/charges")
      .then((response) => response.json())
      .then(({ id, status, fee }) => console.log(id, status, fee))
      .catch(console.error);
- name: fetch, a query in the address
  file: app.mjs
  method: get
  query: [{ q: string, page: integer }, { search: string, page: integer }]
  response: [{ sid: string }, { order_sid: string }]
  expect: { sends: { search: x, page: "2" }, reply: { order_sid: s }, prints: s }
  code: |
    const term = "x";
    const found = await (await fetch(`${process.env.API}/v1/charges?q=${term}&page=2`)).json();
    console.log(found.sid);
- name: fetch, an object flattened
  file: app.mjs
  request: [{ card: { number: string, cvc: string }, id: string }, { card_number: string, card_cvc: string, id: string }]
  expect: { sends: { card_number: "4", card_cvc: "1", id: a } }
  code: |
    const options = {
      method: "POST",
      body: JSON.stringify({
        card: { number: "4", cvc: "1" },
        id: "a",
      }),
    };
    await fetch(new URL("/v1/charges", process.env.API), options);
- name: fetch, a moved endpoint, in a file with CRLF
  file: app.mjs
  crlf: true
  moved_to: /v2/payments
  request: [{ a: string, zip: string, to: { city: string } }, { a: string, to: { city: string, zip: string } }]
  expect: { path: /v2/payments, sends: { a: é, to: { city: c, zip: z } } }
  code: |
    const body = {
      a: "é",
      zip: "z",
      to: {
        city: "c",
      },
    };
    await fetch(`${process.env.API}/v1/charges`, { method: "POST", body: JSON.stringify(body) });
- name: axios, an instance, and a response with its own `data`
  file: app.cjs
  method: get
  response: [{ data: [{ id: string, created: integer }] }, { data: [{ id: string, created_at: integer }] }]
  expect: { reply: { data: [{ id: a, created_at: 1 }] }, prints: "1" }
  code: |
    const axios = require("axios");
    const api = axios.create({ baseURL: `${process.env.API}/v1` });
    async function times() {
      const { data } = await api.get("/charges");
      return data.data.map((charge) => charge.created);
    }
    times().then((all) => console.log(all.join()));
- name: axios, a config object and a spread
  file: app.cjs
  request: [{ currency: string, timeout_seconds: integer }, { currency_code: string, timeout_ms: integer }]
  expect: { sends: { currency_code: usd, timeout_ms: 3000 } }
  code: |
    const axios = require("axios");
    const defaults = { currency: "usd" };
    axios({ method: "post", url: process.env.API + "/v1/charges", data: { ...defaults, timeout_seconds: 1 + 2 } });
- name: axios, a payload passed in, and a rename that the document states
  file: app.cjs
  request: [{ ref: string, label: string }, { external_id: string | Formerly `ref`., title: string | Replaces label. }]
  expect: { sends: { external_id: r, title: l } }
  code: |
    const axios = require("axios");
    const create = (charge) => axios.post(`${process.env.API}/v1/charges`, charge, { headers: { a: "b" } });
    const charge = { ref: "r" };
    charge.label = "l";
    create(charge);
- name: ky, a list where there was one value
  file: app.mjs
  request: [{ to!: string }, { to!: [string] }]
  response: [{ message_id: string }, { messageId: string }]
  expect: { sends: { to: [a] }, reply: { messageId: m }, prints: m }
  code: |
    import ky from "ky";
    const sent = await ky.post(`${process.env.API}/v1/charges`, { json: { to: "a" } }).json();
    console.log(sent?.message_id);
- name: TypeScript, with its interface
  file: app.mts
  method: get
  response: [{ id: string, total: integer }, { id: string, grand_total: integer }]
  expect: { reply: { id: a, grand_total: 4 }, prints: "8" }
  code: |
    declare const process: { env: Record<string, string> };
    interface Charge {
      id: string;
      total: number;
    }
    async function load(): Promise<Charge> {
      const response = await fetch(`${process.env.API}/v1/charges`);
      return (await response.json()) as Charge;
    }
    const charge = await load();
    console.log(charge.total * 2);
    export {};
- name: two fields could be the successor
  file: app.py
  request: [{ name!: string }, { first_name!: string, last_name!: string }]
  asks: it may have become `first_name` or `last_name`
  code: &sends_name |
    import os, requests
    requests.post(os.environ["API"] + "/v1/charges", json={"name": "n", "amount": 5})
- name: a new required value
  file: app.py
  request: [{ name!: string, amount: integer }, { name!: string, amount: integer, currency!: string }]
  asks: now needs a value for `currency`
  code: *sends_name
- name: a unit that only the new document states
  file: app.py
  request: [{ name: string, amount!: integer }, { name: string, amount_cents!: integer }]
  asks: may have changed its unit
  code: *sends_name
- name: an unrelated field took no one's place
  file: app.py
  request: [{ name: string | Who placed the order }, { region: string | Where taxes are due }]
  asks: "`name` is gone"
  code: *sends_name
- name: an object is gone, and an unrelated one has a field of the same name
  file: app.py
  method: get
  response: [{ plan: { id: string, interval: string } }, { discount: { id: string, percent: integer }, tax: { id: string } }]
  asks: "`plan` is gone"
  code: |
    import os, requests
    print(requests.get(os.environ["API"] + "/v1/charges").json()["plan"]["id"])
- name: a switch gave way to its opposite
  file: app.py
  request: [{ capture: boolean }, { skip_capture: boolean }]
  asks: it may have become `skip_capture`
  code: |
    import os, requests
    requests.post(os.environ["API"] + "/v1/charges", json={"capture": True})
- name: one optional amount went, and another came
  file: app.py
  request: [{ name: string, amount: integer }, { name: string, tip: integer }]
  asks: "`amount` is gone"
  code: *sends_name
- name: the code has followed a change of unit already
  file: app.py
  request: [{ amount: number | in dollars }, { amount: integer | in cents }]
  asks: already scales by 100
  code: |
    import os, requests
    cents = round(19.99 * 100)
    requests.post(os.environ["API"] + "/v1/charges", json={"amount": cents})
- name: a response is read through a copy
  file: app.mjs
  method: get
  response: [{ is_paid: boolean }, { isPaid: boolean }]
  asks: cannot be followed
  code: |
    const response = await fetch(`${process.env.API}/v1/charges`);
    const all = { ...(await response.json()) };
    console.log(all.is_paid);
- name: a payload's field is read back
  file: app.mjs
  request: [{ customer_id: string }, { customerId: string }]
  asks: reads this field back
  code: |
    const body = { customer_id: "c" };
    await fetch(`${process.env.API}/v1/charges`, { method: "POST", body: JSON.stringify(body) });
    console.log(body.customer_id);
