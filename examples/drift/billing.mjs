const PAYMENTS = process.env.PAYMENTS_URL ?? "https://api.payments.example";

export async function chargeSubscriber(subscriber, amount) {
  const response = await fetch(`${PAYMENTS}/v1/charges`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({
      amount,
      currency: "usd",
      source: subscriber.card,
    }),
  });
  if (!response.ok) throw new Error(`POST /v1/charges answered ${response.status}: ${await response.text()}`);
  const charge = await response.json();
  return charge.receipt_url;
}
