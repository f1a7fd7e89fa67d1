export const None = "None"
