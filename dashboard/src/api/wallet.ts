/** A browser wallet, as EIP-1193 defines it. */
interface Wallet {
  request<T>(call: { method: string; params?: unknown[] }): Promise<T>;
}

const injected = (): Wallet | undefined => (window as { ethereum?: Wallet }).ethereum;

export const hasWallet = (): boolean => injected() !== undefined;

export async function signWithWallet(typedData: Record<string, unknown>): Promise<string> {
  const wallet = injected();
  if (!wallet) throw new Error("This browser has no wallet.");
  try {
    const [account] = await wallet.request<string[]>({ method: "eth_requestAccounts" });
    // Wallets refuse to sign for a chain other than the one that they are on.
    const chainId = `0x${BigInt((typedData.domain as { chainId: number | string }).chainId).toString(16)}`;
    if ((await wallet.request<string>({ method: "eth_chainId" })) !== chainId) {
      await wallet.request({ method: "wallet_switchEthereumChain", params: [{ chainId }] });
    }
    return await wallet.request<string>({
      method: "eth_signTypedData_v4",
      params: [account, JSON.stringify(typedData)],
    });
  } catch (cause) {
    throw new Error(`The wallet did not sign: ${(cause as Error).message}`, { cause });
  }
}
