export const leftOut = { files: {} as Record<string, string> }
