openapi: 3.0.3
info: { title: Payments, version: "2" }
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
              required: [amount, payment_method]
              properties:
                amount:
                  type: object
                  required: [value, currency]
                  properties:
                    value: { type: integer }
                    currency: { type: string }
                payment_method: { type: string, description: The card to charge. }
      responses:
        200:
          description: The charge
          content:
            application/json:
              schema:
                type: object
                properties:
                  id: { type: string }
                  receipt:
                    type: object
                    properties:
                      url: { type: string }
