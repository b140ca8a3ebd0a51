openapi: 3.0.3
info: { title: Payments, version: "1" }
servers: [{ url: "https://api.payments.example" }]
paths:
  /v1/charges:
    post:
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [amount, currency, source]
              properties:
                amount: { type: integer }
                currency: { type: string }
                source: { type: string, description: The card to charge. }
      responses:
        200:
          description: The charge
          content:
            application/json:
              schema:
                type: object
                properties:
                  id: { type: string }
                  receipt_url: { type: string }
